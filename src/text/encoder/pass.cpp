#include "text/encoder/pass.h"

#include "compat/fusion.h"
#include "core/messages.h"

namespace thaw::detail {
namespace {

ops::Packing packing_of(const Pass& pass) {
  if (is_tracing()) {
    fail("text::Encoder", "it cannot be traced, since the shapes that it computes on depend on ",
         "the values of the mask. Save it with save_encoder, and export that with transformers.");
  }
  if (!pass.mask.defined() || pass.mask.dim() == 0) fail("text::Encoder", "a hook left no mask");
  return ops::Packing(pass.mask);
}

}  // namespace

PassPacking::PassPacking(const Pass& pass) : Packing(packing_of(pass)), pass_(pass) {
  pass_.mask = pass.mask.to(at::kBool);
}

at::Tensor PassPacking::pack(const at::Tensor& padded) const {
  if (padded.dim() < std::ssize(shape()) || padded.sizes().slice(0, shape().size()) != shape()) {
    fail("text::Encoder", "a hook left a tensor of shape ", padded.sizes(),
         " beside a mask of shape ", shape());
  }
  return Packing::pack(padded);
}

}  // namespace thaw::detail
