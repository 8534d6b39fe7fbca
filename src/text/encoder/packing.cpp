#include "text/encoder/packing.h"

#include <numeric>
#include <utility>

#include <ATen/ATen.h>

#include "core/messages.h"

namespace thaw::detail {

Packing::Packing(Pass pass) : pass_(std::move(pass)) {
  if (!mask().defined() || mask().dim() == 0) fail("text::Encoder", "a hook left no mask");
  pass_.mask = mask().to(at::kBool);
  places_ = mask().flatten().nonzero().flatten();
}

std::vector<int64_t> Packing::row_starts() const {
  std::vector<int64_t> starts(mask().size(0) + 1);
  const int64_t length = mask().size(1);
  const auto places = places_.accessor<int64_t, 1>();
  for (int64_t token = 0; token < places.size(0); ++token) ++starts[places[token] / length + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

at::Tensor Packing::pack(const at::Tensor& padded) const {
  const int64_t leading = mask().dim();
  if (padded.dim() < leading || padded.sizes().slice(0, leading) != mask().sizes()) {
    fail("text::Encoder", "a hook left a tensor of shape ", padded.sizes(),
         " beside a mask of shape ", mask().sizes());
  }
  const at::Tensor flat = padded.flatten(0, leading - 1);
  return tokens() == mask().numel() ? flat : flat.index_select(0, places_);
}

at::Tensor Packing::unpack(const at::Tensor& packed) const {
  if (tokens() == mask().numel()) return packed.unflatten(0, mask().sizes());
  std::vector<int64_t> shape = packed.sizes().vec();
  shape.front() = mask().numel();
  return packed.new_zeros(shape).index_copy_(0, places_, packed).unflatten(0, mask().sizes());
}

}  // namespace thaw::detail
