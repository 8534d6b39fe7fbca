#include "freeze/cache/trial.h"

#include <algorithm>
#include <set>

#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>

#include "core/digest.h"
#include "core/op_watcher.h"
#include "core/weak_tensor.h"
#include "random/tape.h"

namespace thaw::detail {
namespace {

int64_t version_of(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_inference() ? tensor._version() : 0;
}

bool is_dense(const at::Tensor& tensor) {
  return !tensor.defined() || (tensor.layout() == at::kStrided && !tensor.is_nested() &&
                               !tensor.is_quantized() && !tensor.is_meta());
}

/// Returns the tensors that `code` reads and does not make, but for `known` ones and temporaries.
Tensors find_captures(const Tensors& known, const std::function<void()>& code) {
  std::set<WeakTensor> seen;
  for (const auto& tensor : known) seen.emplace(tensor.getIntrusivePtr());
  std::vector<WeakTensor> read;
  {
    const OpWatcher watcher(
        [&](const Operation& operation) {
          if (!operation.is_outermost) return;
          for (const auto& input : operation.inputs) {
            for_each_tensor(input, [&](const at::Tensor& tensor) {
              const auto [entry, is_new] = seen.emplace(tensor.getIntrusivePtr());
              if (is_new) read.push_back(*entry);
            });
          }
        },
        [&](const std::vector<c10::IValue>& outputs) {
          for (const auto& output : outputs) {
            for_each_tensor(output,
                            [&](const auto& made) { seen.emplace(made.getIntrusivePtr()); });
          }
        });
    code();
  }
  Tensors captures;
  for (const auto& weak : read) {
    if (at::Tensor tensor(weak.lock()); tensor.defined()) captures.push_back(std::move(tensor));
  }
  return captures;
}

}  // namespace

// The count of changes misses a write through Tensor::data(), as libtorch's SGD makes.
uint64_t stamp_of(const Tensors& tensors) {
  Digest digest;
  for (const auto& tensor : tensors) {
    digest.add(version_of(tensor)).add(tensor.requires_grad()).add_sample(tensor);
    if (tensor.has_storage()) digest.add(tensor.storage().unsafeGetStorageImpl());
  }
  return digest.value();
}

Trial::Trial(const StageFunction& stage, const Tensors& inputs, const Tensors& weights) {
  std::vector<int64_t> versions;
  for (const auto& input : inputs) {
    copies.push_back(input.defined() ? input.clone() : input);
    versions.push_back(version_of(input));
  }
  const uint64_t stamp = stamp_of(weights);
  Tensors known = weights;
  known.insert(known.end(), inputs.begin(), inputs.end());
  const RngTape random = RngTape::record([&] {
    const at::AutoGradMode to_see_what_trains(!c10::InferenceMode::is_enabled());
    captures = find_captures(known, [&] { outputs = stage(inputs); });
  });

  const auto trains = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.requires_grad();
  };
  if (random.has_drawn()) {
    objection = "it draws random numbers. For dropout, it must be in eval mode";
  } else if (stamp != stamp_of(weights)) {
    objection = "it changes its own buffers. For a BatchNorm, it must be in eval mode";
  } else if (std::ranges::any_of(outputs, trains)) {
    objection = "its output depends on a tensor that trains";
  } else if (!std::ranges::all_of(inputs, is_dense) || !std::ranges::all_of(outputs, is_dense)) {
    objection = "it takes or returns a tensor that is not dense";
  }
  if (!objection.empty()) return;

  for (size_t i = 0; i < inputs.size(); ++i) {
    layout.inputs.emplace_back(inputs[i]);
    is_written.push_back(version_of(inputs[i]) != versions[i] ||
                         Digest().add_values(inputs[i]).value() !=
                             Digest().add_values(copies[i]).value());
  }
  Tensors earlier = inputs;
  for (const auto& output : outputs) {
    const auto is_it = [&](const at::Tensor& other) {
      return output.defined() && output.is_same(other);
    };
    const size_t input = std::ranges::find_if(inputs, is_it) - inputs.begin();
    const bool is_input = input < inputs.size();
    layout.returned_inputs.push_back(is_input ? std::optional(input) : std::nullopt);
    layout.outputs.emplace_back(is_input && !is_written[input] ? at::Tensor() : output);
    shares_memory = shares_memory || (!is_input && output.defined() &&
                                      std::ranges::any_of(earlier, [&](const at::Tensor& other) {
                                        return other.defined() && other.is_alias_of(output);
                                      }));
    earlier.push_back(output);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_written[i] && std::ranges::count(layout.returned_inputs, i) != 1) shares_memory = true;
  }
}

}  // namespace thaw::detail
