#include "compat/packed_attention.h"

#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>
#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <thaw/core/device.h>

#include "compat/autocast.h"

namespace thaw::detail {
namespace {

bool has_kernel(const char* name, const at::Tensor& operand) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, ""});
  return op && op->hasKernelForDispatchKey(operand.options().computeDispatchKey());
}

/// What libtorch would choose for the same tokens in one row, given the hardware and its settings.
at::SDPBackend chosen_backend(const PackedAttention& problem) {
  const auto as_one_row = [](const at::Tensor& x) { return x.unsqueeze(0).transpose(1, 2); };
  return static_cast<at::SDPBackend>(
      at::_fused_sdp_choice(as_one_row(problem.query), as_one_row(problem.key),
                            as_one_row(problem.value), {}, problem.dropout, problem.causal));
}

}  // namespace

at::Tensor fused_packed_attention(const PackedAttention& problem) {
  const auto& [query, key, value, lengths, dropout, causal, scale] = problem;
  // The dense forms pad a head to a multiple of eight, and these do not.
  if (query.size(2) % 8 != 0 || !has_kernel("aten::_flash_attention_forward", query) ||
      !has_kernel("aten::_efficient_attention_forward", query) ||
      !has_kernel("aten::_fused_sdp_choice", query)) {
    return {};
  }
  const NoAutocastScope no_autocast;
  using enum at::SDPBackend;
  const at::SDPBackend backend = chosen_backend(problem);
  // Whatever runs cuDNN's kernel also runs flash attention, up to that width.
  const bool takes_flash =
      backend == flash_attention || (backend == cudnn_attention && query.size(2) <= 128 &&
                                     at::globalContext().userEnabledFlashSDP());
  // Given packed rows, the efficient kernel's forward takes the longest key to be 0, and its
  // backward does not. Both place dropout's mask by that length.
  if (!takes_flash && (backend != efficient_attention || dropout > 0)) return {};

  std::vector<int64_t> ends(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), ends.begin() + 1);
  const at::Tensor starts = to_device(at::tensor(ends).to(at::kInt), query.device());
  const int64_t longest = std::ranges::max(lengths);
  if (takes_flash) {
    return std::get<0>(at::_flash_attention_forward(query, key, value, starts, starts, longest,
                                                    longest, dropout, causal,
                                                    /*return_debug_mask=*/false, scale));
  }
  const auto results = at::_efficient_attention_forward(
      query.unsqueeze(0), key.unsqueeze(0), value.unsqueeze(0), /*bias=*/{}, starts, starts,
      longest, longest, 0, /*custom_mask_type=*/causal ? 1 : 0, /*compute_log_sumexp=*/true, scale);
  return std::get<0>(results).squeeze(0);
}

}  // namespace thaw::detail
