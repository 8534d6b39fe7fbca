// A model that was defined in Python, trained in C++ from the file of torch.export.save.
//
//     thaw::ExportedModel model = thaw::load_exported("model.pt2", {.padding_mask = "mask"});
//     model->forward({{"ids", ids}, {"mask", mask}, {"labels", labels}}, {"loss"}).at("loss");
//
// Several threads may run one model at once, unless its forward writes to a buffer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <thaw/core/api.h>
#include <thaw/core/selector.h>
#include <thaw/core/state_dict.h>
#include <thaw/exported/key_value_cache.h>

namespace thaw {

struct ExportedOptions {
  /// The input [batch, length] that is zero at the padding. With `fast`, no work is then spent on a
  /// padded position that nothing reads, and outputs and hooks may have zeros there.
  std::string padding_mask;
  /// thaw's operations, which change results by rounding and by dropout's mask. Without them every
  /// value and gradient has the bits that Python gives.
  bool fast = true;
  /// Modules that draw random numbers or write to buffers in eval mode just as in training. The
  /// file cannot tell, so eval mode is refused for those that are not named here.
  std::optional<Selector> same_in_eval;
};

/// It has Python's tree of modules, with their parameters, buffers and modes.
class THAW_API ExportedModelImpl : public torch::nn::Module {
 public:
  /// Computes `outputs`, or all of them, and needs only the inputs that those depend on. Inputs are
  /// moved to the model's device. One that Python was given by position is also called "0", "1"...
  virtual StateDict forward(const StateDict& inputs,
                            const std::vector<std::string>& outputs = {}) = 0;

  /// For generating with a causal model, in eval mode: an `output` [batch, length, ...] at the last
  /// real token of each row, as [batch, ...], without gradients. The inputs are the whole rows,
  /// padded on the right, and only the positions that `cache` lacks are computed.
  virtual at::Tensor forward_last(const StateDict& inputs, const std::string& output,
                                  KeyValueCache& cache) = 0;

  /// In Python's order. Nested ones have dotted names, and outputs without a name are "0", "1"...
  virtual std::vector<std::string> input_names() const = 0;
  virtual std::vector<std::string> output_names() const = 0;

  /// As in Python, a tied parameter comes once. libtorch's own function would give it twice.
  std::vector<at::Tensor> parameters(bool recurse = true) const;
};

/// The holder of an ExportedModelImpl.
class ExportedModel : public torch::nn::ModuleHolder<ExportedModelImpl> {
 public:
  using torch::nn::ModuleHolder<ExportedModelImpl>::ModuleHolder;
  using Impl = ExportedModelImpl;
};

/// Reads a .pt2 file, or the model.pt2 in a folder. The model is on current_device(), in the mode
/// that it was exported in. Nothing in the file is unpickled, and it can only compute on tensors.
THAW_API ExportedModel load_exported(const std::filesystem::path& path,
                                     const ExportedOptions& options = {});

}  // namespace thaw
