// Rows of ids, padded into tensors.
#include <algorithm>

#include <ATen/ops/full.h>

#include <thaw/core/device.h>
#include <thaw/text/tokenizer.h>

#include "compat/parallel.h"
#include "core/messages.h"
#include "text/tokenizer/state.h"

namespace thaw::text {
namespace {

using detail::fail;

constexpr std::string_view pad_caller = "text::Tokenizer::pad";
constexpr int64_t max_requested_length = int64_t{1} << 24;

int64_t padded_length(const std::vector<Encoding>& rows, const PadOptions& padding) {
  if (padding.multiple_of < 1 || padding.multiple_of > max_requested_length) {
    fail(pad_caller, "multiple_of must be from 1 to ", max_requested_length, ", not ",
         padding.multiple_of, ".");
  }
  int64_t length = padding.length.value_or(0);
  if (length < 0 || length > max_requested_length) {
    fail(pad_caller, "length must be from 0 to ", max_requested_length, ", not ", length, ".");
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t size = rows[i].ids.size();
    for (const auto* list : {&rows[i].type_ids, &rows[i].special_tokens_mask}) {
      if (!list->empty() && list->size() != size) {
        fail(pad_caller, "row ", i, " has ", size, " ids but ", list->size(), " entries in its ",
             list == &rows[i].type_ids ? "type_ids." : "special_tokens_mask.");
      }
    }
    if (padding.length && std::ssize(rows[i].ids) > length) {
      fail(pad_caller, "row ", i, " has ", size, " ids, more than the length of ", length,
           ". Encode it with a max_length.");
    }
    length = std::max<int64_t>(length, std::ssize(rows[i].ids));
  }
  return (length + padding.multiple_of - 1) / padding.multiple_of * padding.multiple_of;
}

std::vector<Encoding> encode_rows(size_t count, const EncodeOptions& options,
                                  c10::function_ref<Encoding(int64_t)> encode_row) {
  constexpr int64_t rows_for_a_thread = 64;
  std::vector<Encoding> rows(count);
  const auto encode_range = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) rows[row] = encode_row(row);
  };
  if (options.sampling) {
    encode_range(0, std::ssize(rows));  // The draws must come in order.
  } else {
    detail::parallel_for(std::ssize(rows), rows_for_a_thread, encode_range);
  }
  return rows;
}

}  // namespace

TokenBatch Tokenizer::pad(const std::vector<Encoding>& rows, const PadOptions& padding) const {
  const int64_t length = padded_length(rows, padding);
  const Side side = padding.side.value_or(state_->settings.padding_side);
  // `values` of a row may be empty: then its tokens get `fallback`.
  const auto stack = [&](std::vector<int64_t> Encoding::* values, int64_t fallback, int64_t pad) {
    const at::Tensor tensor = at::full({std::ssize(rows), length}, pad, at::kLong);
    auto* line = tensor.data_ptr<int64_t>();
    for (const Encoding& row : rows) {
      int64_t* begin = side == Side::right ? line : line + length - row.ids.size();
      std::fill_n(begin, row.ids.size(), fallback);
      if (values != nullptr) std::ranges::copy(row.*values, begin);
      line += length;
    }
    return to_device(tensor, padding.device.value_or(current_device()));
  };
  return {.input_ids = stack(&Encoding::ids, 0, pad_id()),
          .attention_mask = stack(nullptr, 1, 0),
          .token_type_ids = stack(&Encoding::type_ids, 0, 0),
          .special_tokens_mask = stack(&Encoding::special_tokens_mask, 0, 1)};
}

TokenBatch Tokenizer::encode_batch(const std::vector<std::string>& texts,
                                   const EncodeOptions& options, const PadOptions& padding) const {
  const auto encode_row = [&](int64_t row) { return encode(texts[row], options); };
  return pad(encode_rows(texts.size(), options, encode_row), padding);
}

TokenBatch Tokenizer::encode_pair_batch(const std::vector<std::string>& firsts,
                                        const std::vector<std::string>& seconds,
                                        const EncodeOptions& options,
                                        const PadOptions& padding) const {
  if (firsts.size() != seconds.size()) {
    fail("text::Tokenizer::encode_pair_batch", "there are ", firsts.size(), " first texts and ",
         seconds.size(), " second ones.");
  }
  const auto encode_row = [&](int64_t row) {
    return encode_pair(firsts[row], seconds[row], options);
  };
  return pad(encode_rows(firsts.size(), options, encode_row), padding);
}

}  // namespace thaw::text
