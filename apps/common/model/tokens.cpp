#include "model/tokens.h"

#include <algorithm>

#include <ATen/ops/zeros.h>

#include <thaw/core/device.h>

namespace finetune {

Row::Row(const thaw::text::Encoding& encoding) : ids(encoding.ids.begin(), encoding.ids.end()) {
  if (std::ranges::any_of(encoding.type_ids, [](int64_t type) { return type != 0; })) {
    types.assign(encoding.type_ids.begin(), encoding.type_ids.end());
  }
}

Tokens pad(std::span<const Row* const> rows, int64_t pad_id) {
  int64_t length = 1;
  for (const Row* row : rows) length = std::max(length, row->size());
  // One tensor, so that a GPU gets one copy.
  at::Tensor all = at::zeros({3, std::ssize(rows), length}, at::kLong);
  all[0].fill_(pad_id);
  auto values = all.accessor<int64_t, 3>();
  for (int64_t i = 0; const Row* row : rows) {
    std::ranges::copy(row->ids, values[0][i].data());
    std::fill_n(values[1][i].data(), row->size(), 1);
    std::ranges::copy(row->types, values[2][i++].data());
  }
  all = thaw::to_device(all);
  return {all[0], all[1], all[2]};
}

std::vector<Window> cut_into_windows(const thaw::text::Tokenizer& tokenizer,
                                     const thaw::text::Encoding& tokens, size_t words,
                                     int64_t max_length) {
  const auto frame = tokenizer.encode_ids({tokenizer.pad_id()}).special_tokens_mask;
  const auto before = static_cast<int32_t>(std::ranges::find(frame, 0) - frame.begin());
  const int64_t room = std::max<int64_t>(1, max_length - (std::ssize(frame) - 1));

  std::vector<Window> windows(1);
  std::vector<int64_t> ids;
  const auto close_window = [&] {
    // Not even words that all lack tokens leave the model with nothing to read.
    if (ids.empty()) ids.push_back(tokenizer.pad_id());
    windows.back().row = Row(tokenizer.encode_ids(ids));
    ids.clear();
  };
  auto next = tokens.word_ids.begin();
  for (int64_t word = 0; word < static_cast<int64_t>(words); ++word) {
    const auto first = tokens.ids.begin() + (next - tokens.word_ids.begin());
    const auto end = std::find_if(next, tokens.word_ids.end(), [&](auto id) { return id != word; });
    const int64_t count = std::min<int64_t>(end - next, room);
    next = end;
    if (std::ssize(ids) + count > room) {
      close_window();
      windows.emplace_back();
    }
    windows.back().starts.push_back(count > 0 ? before + static_cast<int32_t>(ids.size()) : -1);
    ids.insert(ids.end(), first, first + count);
  }
  close_window();
  return windows;
}

}  // namespace finetune
