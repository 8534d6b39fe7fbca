#include "text/encoder/packing.h"

#include <cstring>
#include <numeric>
#include <utility>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "core/fusion.h"
#include "core/messages.h"
#include "core/parallel.h"

namespace thaw::detail {
namespace {

// `rows` rows of zeros, but for those of `packed` at the ascending `places`.
at::Tensor spread_rows(const at::Tensor& packed, const at::Tensor& places, int64_t rows) {
  std::vector<int64_t> shape = packed.sizes().vec();
  shape.front() = rows;
  if (!packed.is_cpu() || packed.numel() == 0 || !can_fuse({packed})) {
    return packed.new_zeros(shape).index_copy_(0, places, packed);
  }

  const at::Tensor source = packed.contiguous();
  at::Tensor padded = source.new_empty(shape);
  const int64_t count = source.size(0);
  const int64_t bytes = static_cast<int64_t>(source.nbytes()) / count;
  const auto* from = static_cast<const char*>(source.const_data_ptr());
  const auto* place = places.data_ptr<int64_t>();
  auto* to = static_cast<char*>(padded.data_ptr());
  // Step i clears the gap before token i. One more step clears what follows the last.
  parallel_for(count + 1, 1 + (1 << 16) / bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t gap = i == 0 ? 0 : place[i - 1] + 1;
      const int64_t row = i == count ? rows : place[i];
      std::memset(to + gap * bytes, 0, (row - gap) * bytes);
      if (i < count) std::memcpy(to + row * bytes, from + i * bytes, bytes);
    }
  });
  return padded;
}

// Unpacks to `padded_rows` rows, or packs from that many. Each is the gradient of the other.
template <bool Unpacks>
struct MoveRows : torch::autograd::Function<MoveRows<Unpacks>> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& places, int64_t padded_rows) {
    context->saved_data = {{"places", places}, {"padded_rows", padded_rows}};
    return Unpacks ? spread_rows(x, places, padded_rows) : x.index_select(0, places);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    auto& data = context->saved_data;
    return {MoveRows<!Unpacks>::apply(gradients[0], data["places"].toTensor(),
                                      data["padded_rows"].toInt()),
            {},
            {}};
  }
};

}  // namespace

Packing::Packing(Pass pass) : pass_(std::move(pass)) {
  if (is_tracing()) {
    fail("text::Encoder",
         "it cannot be traced, since the shapes that it computes on depend on the ",
         "values of the mask. Save it with save_encoder, and export that with transformers.");
  }
  if (!mask().defined() || mask().dim() == 0) fail("text::Encoder", "a hook left no mask");
  pass_.mask = mask().to(at::kBool);
  places_ = mask().flatten().nonzero().flatten().contiguous();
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
  if (!can_fuse({flat})) return flat.index_select(0, places_);
  return tokens() == flat.size(0) ? flat : MoveRows<false>::apply(flat, places_, flat.size(0));
}

at::Tensor Packing::unpack(const at::Tensor& packed) const {
  const int64_t rows = mask().numel();
  at::Tensor flat = packed;
  if (tokens() != rows) {
    flat = can_fuse({packed}) ? MoveRows<true>::apply(packed, places_, rows)
                              : spread_rows(packed, places_, rows);
  }
  return flat.unflatten(0, mask().sizes());
}

}  // namespace thaw::detail
