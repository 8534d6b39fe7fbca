#include <algorithm>
#include <cstring>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thaw/ops/packing.h>

#include "compat/fusion.h"
#include "compat/host.h"
#include "compat/parallel.h"
#include "core/messages.h"
#include "ops/backend.h"

namespace thaw::detail {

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

}  // namespace thaw::detail

namespace thaw::ops {
namespace {

using detail::can_fuse;
using detail::fail;
using detail::spread_rows;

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

Packing::Packing(const at::Tensor& mask, std::optional<at::Device> device) {
  constexpr std::string_view caller = "ops::Packing";
  if (detail::is_tracing()) {
    fail(caller, "it cannot be traced, since the packed shapes depend on the values of the mask.");
  }
  if (!mask.defined() || mask.dim() == 0) fail(caller, "the mask must be [batch, length].");
  at::Tensor host = detail::fetch_to_host(mask);
  host = detail::in_plain_memory(host.scalar_type() == at::kBool ? host : host.to(at::kBool));
  const bool* is_real = host.data_ptr<bool>();
  shape_.assign(mask.sizes().begin(), mask.sizes().end());
  const int64_t rows = c10::multiply_integers(shape_.begin(), shape_.end() - 1);

  places_ = at::empty({std::count(is_real, is_real + host.numel(), true)}, at::kLong);
  auto* places = places_.data_ptr<int64_t>();
  starts_.reserve(rows + 1);
  starts_.push_back(0);
  for (int64_t row = 0, place = 0, token = 0; row < rows; ++row) {
    for (; place < (row + 1) * shape_.back(); ++place) {
      if (is_real[place]) places[token++] = place;
    }
    starts_.push_back(token);
  }
  places_ = to_device(places_, device.value_or(mask.device()));
}

Packing Packing::from_lengths(const std::vector<int64_t>& lengths, std::optional<int64_t> length,
                              at::Device device) {
  const int64_t width =
      length.value_or(lengths.empty() ? 0 : std::max<int64_t>(std::ranges::max(lengths), 0));
  for (const int64_t own : lengths) {
    if (own >= 0 && own <= width) continue;
    fail("ops::Packing::from_lengths", "a row has the length ", own,
         own < 0 ? ", which is negative." : detail::concat(", but there is room for ", width, "."));
  }
  return Packing(at::arange(width) < at::tensor(lengths, at::kLong).unsqueeze(1), device);
}

at::Tensor Packing::mask() const {
  return places_.new_zeros(c10::multiply_integers(shape_), at::kBool)
      .index_fill_(0, places_, true)
      .view(shape_);
}

at::Tensor Packing::pack(const at::Tensor& padded) const {
  const int64_t leading = std::ssize(shape_);
  if (padded.dim() < leading || padded.sizes().slice(0, leading) != shape()) {
    fail("ops::Packing::pack", "the tensor has shape ", padded.sizes(),
         ", which does not start with the mask's, ", shape(), ".");
  }
  if (!padded.is_cpu()) {
    // Ids that are known on the host stay so, and can be checked there.
    if (const at::Tensor known = detail::known_on_host(padded); known.defined()) {
      const at::Tensor places = detail::fetch_to_host(places_);
      return to_device(known.flatten(0, leading - 1).index_select(0, places), padded.device());
    }
  }
  // Flattening would copy a table of positions once for each row.
  if (leading == 2 && padded.size(0) > 1 && padded.stride(0) == 0 && !padded.requires_grad()) {
    return padded.select(0, 0).index_select(0, places_.remainder(std::max<int64_t>(shape_[1], 1)));
  }
  const at::Tensor flat = padded.flatten(0, leading - 1);
  if (!can_fuse({flat})) return flat.index_select(0, places_);
  return tokens() == flat.size(0) ? flat : MoveRows<false>::apply(flat, places_, flat.size(0));
}

at::Tensor Packing::unpack(const at::Tensor& packed) const {
  if (packed.dim() == 0 || packed.size(0) != tokens()) {
    fail("ops::Packing::unpack", "the tensor has shape ", packed.sizes(), ", but there are ",
         tokens(), " tokens.");
  }
  const int64_t rows = c10::multiply_integers(shape_);
  at::Tensor flat = packed;
  if (tokens() != rows) {
    flat = can_fuse({packed}) ? MoveRows<true>::apply(packed, places_, rows)
                              : spread_rows(packed, places_, rows);
  }
  return flat.unflatten(0, shape_);
}

at::Tensor plain::pack(const at::Tensor& padded, const at::Tensor& mask) {
  return padded.index({mask});
}

at::Tensor plain::unpack(const at::Tensor& packed, const at::Tensor& mask) {
  at::DimVector shape(mask.sizes());
  shape.append(packed.sizes().begin() + 1, packed.sizes().end());
  return packed.new_zeros(shape).index_put_({mask}, packed);
}

}  // namespace thaw::ops
