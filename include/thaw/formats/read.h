// Reading weights: safetensors files and shards, torch.save files, and model folders.
//
// Nothing in a file is ever executed. The tensors own what they need, so they may outlive the
// StateDict and the file, and writing to them never changes it. Everything here is thread-safe.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <thaw/core/api.h>
#include <thaw/core/device.h>
#include <thaw/core/state_dict.h>

namespace thaw {

struct ReadOptions {
  /// Where the tensors go, whatever device they were saved from.
  c10::Device device = current_device();
  /// Takes only the tensors under this dotted path, and names them from there. "" is the whole
  /// file. Unset, it is the whole file too, unless that is a torch.save checkpoint which keeps its
  /// weights under "state_dict", "model_state_dict", "model", "module" or "net".
  std::optional<std::string> key;
  /// "safetensors", "torch" or the name of a registered reader. Empty: tell from the content.
  std::string format;
  /// Maps the file, so that tensors on the CPU take no memory of their own. They then change, or
  /// end the process, if a program overwrites the file in place, as cp and torch.save do.
  /// thaw::load_weights has the gain without the risk.
  bool map = false;
};

/// Reads a file, the index of a set of shards, or the weights of a model folder.
///
/// Nested dicts and lists of a torch.save file give dotted names, and a bare tensor is named "".
/// The file's strings and numbers are in metadata(), under their whole dotted names. A
/// tensor whose values cannot be read, such as a quantised one, is a meta tensor.
THAW_API StateDict read_state_dict(const std::filesystem::path& path,
                                   const ReadOptions& options = {});

/// A file format of the user's own. Both functions may be called from several threads at once.
struct StateDictReader {
  /// Reads one file. read_state_dict applies `key` and `device` to the result.
  std::function<StateDict(const std::filesystem::path& file)> read;
  /// Whether a file that starts with `head` (up to 4,096 bytes) is in this format. Without it, the
  /// reader is used only when ReadOptions::format names it.
  std::function<bool(std::string_view head)> recognizes;
};

class ReaderHandle;

/// Registered readers are asked before thaw's own, the latest first. A name in use is an error.
THAW_API ReaderHandle register_reader(std::string name, StateDictReader reader);

/// Keeps a reader registered until it is destroyed or removed.
class [[nodiscard]] ReaderHandle {
 public:
  ReaderHandle() = default;
  ReaderHandle(ReaderHandle&&) noexcept = default;
  ReaderHandle& operator=(ReaderHandle&&) noexcept = default;

  void remove() { registration_.reset(); }

 private:
  friend ReaderHandle register_reader(std::string name, StateDictReader reader);
  std::shared_ptr<const void> registration_;
};

}  // namespace thaw
