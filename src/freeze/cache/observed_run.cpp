#include "freeze/cache/observed_run.h"

#include <algorithm>
#include <set>

#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>

#include "compat/op_watcher.h"
#include "core/adapter.h"
#include "core/digest.h"
#include "core/trainable.h"
#include "random/recording.h"

namespace thaw::detail {
namespace {

bool is_dense(const at::Tensor& tensor) {
  return !tensor.defined() || (tensor.layout() == at::kStrided && !tensor.is_nested() &&
                               !tensor.is_quantized() && !tensor.is_meta());
}

struct TensorUses {
  /// Those that it read and had not made, in order.
  std::vector<WeakTensor> read;
  std::set<WeakTensor> made;
};

/// The `inputs` count as made.
TensorUses watch_tensors(const Tensors& inputs, const std::function<void()>& code) {
  TensorUses uses;
  std::set<WeakTensor> read;
  const auto note_made = [&](const at::Tensor& tensor) {
    const WeakTensor weak(tensor);
    if (!read.contains(weak)) uses.made.insert(weak);
  };
  const auto note_read = [&](const at::Tensor& tensor) {
    const WeakTensor weak(tensor);
    if (!uses.made.contains(weak) && read.insert(weak).second) uses.read.push_back(weak);
  };
  for (const auto& input : inputs) for_each_tensor(input, note_made);
  const OpWatcher watcher(
      [&](const Operation& operation) {
        if (!operation.is_outermost) return;
        for (const auto& input : operation.inputs) for_each_tensor(input, note_read);
      },
      [&](const std::vector<c10::IValue>& outputs) {
        for (const auto& output : outputs) for_each_tensor(output, note_made);
      });
  code();
  return uses;
}

}  // namespace

// The count of changes misses a write through Tensor::data(), as libtorch's SGD makes.
uint64_t stamp_of(const Tensors& tensors) {
  Digest digest;
  for (const auto& tensor : tensors) {
    digest.add(version_of(tensor)).add(tensor.requires_grad()).add(count_thaws(tensor));
    if (tensor.is_cpu()) digest.add_sample(tensor);
    if (tensor.has_storage()) digest.add(memory_identity_of(tensor));
    if (const auto* adapter = AdaptedWeight::of(tensor)) digest.add(adapter->is_enabled());
  }
  return digest.value();
}

Tensors copies_of(Tensors tensors) {
  for (auto& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.clone();
  }
  return tensors;
}

bool keeps_a_tensor(const Tensors& inputs, const std::function<void(const Tensors&)>& run) {
  Tensors copies = copies_of(inputs);
  const TensorUses uses = watch_tensors(copies, [&] { run(copies); });
  copies.clear();
  return !std::ranges::all_of(uses.made, &WeakTensor::expired);
}

ObservedRun::ObservedRun(const StageFunction& stage, const Tensors& inputs,
                         const Tensors& weights) {
  copies = copies_of(inputs);
  std::vector<int64_t> versions(inputs.size());
  std::ranges::transform(inputs, versions.begin(), version_of);
  const auto stamp_with_values = [&] {
    Digest digest;
    for (const auto& weight : weights) digest.add_sample(weight);
    return digest.add(stamp_of(weights)).value();
  };
  const uint64_t stamp = stamp_with_values();
  TensorUses uses;
  const RngRecording random = RngRecording::record([&] {
    const at::AutoGradMode to_see_what_trains(!c10::InferenceMode::is_enabled());
    uses = watch_tensors(inputs, [&] { outputs = stage(inputs); });
  });

  std::set<const void*> own;
  for (const auto& weight : weights) own.insert(identity_of(weight));
  Digest reads;
  bool reads_what_trains = false;
  for (const auto& weak : uses.read) {
    const at::Tensor tensor(weak.lock());
    if (!tensor.defined()) continue;  // A temporary, such as a number.
    if (own.contains(identity_of(tensor))) {
      reads.add(identity_of(tensor));
      continue;
    }
    captures.push_back(weak);
    reads.add_values(tensor);
    reads_what_trains = reads_what_trains || tensor.requires_grad();
  }
  reads_digest = reads.value();

  const auto trains = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.requires_grad();
  };
  if (random.has_drawn()) {
    objection = "it draws random numbers. For dropout, it must be in eval mode";
  } else if (stamp != stamp_with_values()) {
    objection = "it changes its own buffers. For a BatchNorm, it must be in eval mode";
  } else if (reads_what_trains || std::ranges::any_of(outputs, trains)) {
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
  bool shares_memory = false;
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
  if (shares_memory) objection = "it returns a view of an input or an output, or changes an input";
}

}  // namespace thaw::detail
