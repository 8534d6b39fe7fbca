#include "train/checkpoint/run_checkpoints.h"

#include <algorithm>

#include <thaw/core/tree.h>

#include "compat/tensor.h"
#include "core/checksum.h"
#include "train/checkpoint/stored.h"

namespace thaw::detail {
namespace {

/// Empty if it cannot be read.
std::string fingerprint(const std::filesystem::path& checkpoint) try {
  return file_checksum("Checkpointer", checkpoint / checksums_file);
} catch (const Error&) {
  return "";
}

}  // namespace

std::shared_ptr<RunCheckpoints> RunCheckpoints::of(const ModuleRef& model) {
  // A model on the stack cannot be watched, but its tensors can: another at its address has others.
  struct Entry {
    std::optional<WeakTensor> first_tensor;
    std::shared_ptr<RunCheckpoints> own_checkpoints;
  };
  static std::mutex mutex;
  static auto& models = *new std::map<const void*, Entry>;

  StateDict tensors = named_parameters(model);
  if (tensors.empty()) tensors = named_buffers(model);
  std::optional<WeakTensor> first;
  if (!tensors.empty()) first.emplace(tensors.begin()->second);

  const std::lock_guard lock(mutex);
  std::erase_if(models, [](const auto& entry) {
    return entry.second.first_tensor && entry.second.first_tensor->expired();
  });
  Entry& entry = models[model.identity()];
  if (!entry.own_checkpoints || entry.first_tensor != first)
    entry = {first, std::make_shared<RunCheckpoints>()};
  return entry.own_checkpoints;
}

void RunCheckpoints::add(const std::filesystem::path& checkpoint, const Settings& settings) {
  auto key = fingerprint(checkpoint);
  const std::lock_guard lock(mutex_);
  if (!key.empty()) checkpoints_.emplace(std::move(key), settings);
}

bool RunCheckpoints::has(const std::filesystem::path& checkpoint, const Settings& settings) const {
  const auto key = fingerprint(checkpoint);
  const std::lock_guard lock(mutex_);
  const auto found = checkpoints_.find(key);
  return found != checkpoints_.end() && found->second == settings;
}

void RunCheckpoints::remove(const std::filesystem::path& checkpoint) {
  const auto key = fingerprint(checkpoint);
  const std::lock_guard lock(mutex_);
  // Only once: another folder may hold its twin.
  if (const auto found = checkpoints_.find(key); found != checkpoints_.end()) {
    checkpoints_.erase(found);
  }
}

}  // namespace thaw::detail
