#include "compat/deferred.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/library.h>

#include "compat/op_watcher.h"

namespace thaw::detail {
namespace {

// libtorch leaves this key to its users. It lies above autocast and autograd.
constexpr auto deferred_key = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

class DeferredImpl final : public c10::TensorImpl {
 public:
  DeferredImpl(at::IntArrayRef sizes, at::IntArrayRef strides, const at::TensorOptions& options)
      : TensorImpl(c10::DispatchKeySet(options.computeDispatchKey()), options.dtype(),
                   options.device()) {
    set_sizes_and_strides(sizes, strides);
  }

  void defer(DeferredValue value) {
    value_ = std::move(value);
    key_set_ = key_set_.add(deferred_key);
    release_storage_and_set_meta_custom_data_ptr_error_msg_(
        "thaw::FrozenCache::run: the output of a stage below the cut is computed when an operator "
        "first reads it, so it has no raw pointer yet. Call clone() on it first.");
  }

  void fill(const at::Tensor& values) {
    storage_ = values.storage();
    storage_access_should_throw_ = false;
    key_set_ = key_set_.remove(deferred_key);
    value_ = nullptr;
    if (!values.requires_grad()) return;
    const at::Tensor self(c10::intrusive_ptr<TensorImpl>::reclaim_copy(this));
    torch::autograd::impl::set_gradient_edge(self, torch::autograd::impl::gradient_edge(values));
  }

  void fill() {
    if (value_) fill(DeferredValue(value_)());
  }

  // Tensor::data() comes this way.
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool may_change) const override {
    const_cast<DeferredImpl*>(this)->fill();
    return TensorImpl::shallow_copy_and_detach(version, may_change);
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool may_change) const override {
    return shallow_copy_and_detach(std::as_const(version), may_change);
  }

  void release_resources() override {
    value_ = nullptr;
    TensorImpl::release_resources();
  }

 private:
  DeferredValue value_;
};

DeferredImpl& deferred_impl(const at::Tensor& tensor) {
  return dynamic_cast<DeferredImpl&>(*tensor.unsafeGetTensorImpl());
}

void fill_and_call(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  for (const auto& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    for_each_tensor(argument, [](const at::Tensor& tensor) { fill_deferred(tensor); });
  }
  op.redispatchBoxed(keys.remove(deferred_key), stack);
}

void register_deferred_key() {
  [[maybe_unused]] static const auto* const registration = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", deferred_key, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<fill_and_call>());
    return library;
  }();
}

}  // namespace

at::Tensor deferred_tensor(at::IntArrayRef sizes, at::IntArrayRef strides,
                           const at::TensorOptions& options, DeferredValue value) {
  register_deferred_key();
  at::Tensor tensor = at::detail::make_tensor<DeferredImpl>(sizes, strides, options);
  defer_again(tensor, std::move(value));
  return tensor;
}

bool is_deferred(const at::Tensor& tensor) {
  return tensor.defined() && tensor.key_set().has(deferred_key);
}

void fill_deferred(const at::Tensor& tensor) {
  if (is_deferred(tensor)) deferred_impl(tensor).fill();
}

void fill_deferred(const at::Tensor& tensor, const at::Tensor& values) {
  if (is_deferred(tensor)) deferred_impl(tensor).fill(values);
}

void defer_again(const at::Tensor& tensor, DeferredValue value) {
  deferred_impl(tensor).defer(std::move(value));
}

}  // namespace thaw::detail
