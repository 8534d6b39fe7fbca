#include "compat/fusion.h"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "compat/interceptor.h"

namespace thaw::detail {
namespace {

/// Known keys are listed, so that whatever libtorch adds is not taken for plain.
bool has_only_plain_keys(c10::DispatchKeySet keys) {
  using Key = c10::DispatchKey;
  constexpr auto plain = c10::DispatchKeySet({Key::Dense, Key::BackendSelect, Key::ADInplaceOrView,
                                              Key::AutogradFunctionality, interceptor_key}) |
                         c10::autocast_dispatch_keyset;
  return (keys - plain).highestFunctionalityKey() == Key::Undefined;
}

}  // namespace

bool can_fuse(std::initializer_list<at::Tensor> operands) {
  return has_only_plain_keys(c10::impl::tls_local_dispatch_key_set().included_) &&
         std::ranges::all_of(operands, [](const at::Tensor& tensor) {
           return !tensor.defined() ||
                  (has_only_plain_keys(tensor.key_set()) && !tensor._fw_grad(0).defined());
         });
}

at::Tensor in_plain_memory(const at::Tensor& tensor) {
  if (has_only_plain_keys(tensor.key_set())) return tensor.contiguous();
  return at::empty(tensor.sizes(), tensor.options()).copy_(tensor);
}

bool is_tracing() { return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer); }

}  // namespace thaw::detail
