#include "inspect/dry_run.h"

#include <exception>
#include <vector>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/modules/embedding.h>

#include <thaw/core/tree.h>

#include "random/recording.h"

namespace thaw::detail {
namespace {

/// A tensor's place in memory and its values.
class SavedTensor {
 public:
  explicit SavedTensor(const at::Tensor& tensor)
      : tensor_(tensor), memory_(tensor.variable_data()), values_(memory_.clone()) {}

  /// Writes behind autograd's back, since a backward that is still to come saved these very values.
  void restore() const {
    if (!tensor_.is_alias_of(memory_) || tensor_.sizes() != memory_.sizes()) {
      tensor_.set_data(memory_);
    }
    if (!memory_.equal(values_)) memory_.copy_(values_);
  }

 private:
  at::Tensor tensor_;
  at::Tensor memory_;
  at::Tensor values_;
};

/// With max_norm, an embedding shortens the rows that it looks up, in any mode.
template <class Embedding>
bool edits_its_weight(const ModuleRef& module) {
  const auto* embedding = dynamic_cast<const Embedding*>(module.eager());
  return embedding != nullptr && embedding->options.max_norm().has_value();
}

/// What a forward can change in one module, not counting its children.
class SavedModule {
 public:
  explicit SavedModule(const ModuleRef& module) : module_(module), training_(module.is_training()) {
    if (module.script() != nullptr) attributes_ = module.script()->_ivalue()->slots();
    save(named_buffers(module, false));
    if (edits_its_weight<torch::nn::EmbeddingImpl>(module) ||
        edits_its_weight<torch::nn::EmbeddingBagImpl>(module)) {
      save(named_parameters(module, false));
    }
  }

  /// Setting a mode also sets the children's, so parents are restored first.
  void restore() const {
    if (module_.is_training() != training_) module_.train(training_);
    for (size_t i = 0; i < attributes_.size(); ++i) {
      module_.script()->_ivalue()->setSlot(i, attributes_[i]);
    }
    for (const SavedTensor& tensor : tensors_) tensor.restore();
  }

 private:
  void save(const StateDict& tensors) {
    for (const auto& [_, tensor] : tensors) {
      if (tensor.layout() == at::kStrided && !tensor.is_meta()) tensors_.emplace_back(tensor);
    }
  }

  ModuleRef module_;
  bool training_;
  std::vector<c10::IValue> attributes_;
  std::vector<SavedTensor> tensors_;
};

}  // namespace

void dry_run(const ModuleRef& model, const std::function<void()>& code) {
  const at::NoGradGuard no_gradients;
  std::vector<SavedModule> saved;
  for (const auto& [_, module] : named_modules(model)) saved.emplace_back(module);

  std::exception_ptr failure;
  const RngRecording random = RngRecording::record([&] {
    try {
      model.train(false);
      code();
    } catch (...) {
      failure = std::current_exception();
    }
  });
  random.rewind();
  for (const SavedModule& module : saved) module.restore();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace thaw::detail
