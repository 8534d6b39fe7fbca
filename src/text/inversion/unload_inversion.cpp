// Taking placeholders out of a tokenizer and a table again.
#include <algorithm>

#include <ATen/ops/tensor.h>

#include <thaw/text/textual_inversion.h>

#include "text/inversion/table.h"
#include "text/tokenizer/vocabulary_access.h"

namespace thaw::text {

// Each loaded row either made the table grow or displaced a spare one. Rows that go are taken off
// the growth first. The others move behind the remaining tokens and get the displaced values back.
void unload_textual_inversion(Vocabulary& tokenizer, const ModuleRef& encoder,
                              const PlaceholderSelection& selection) {
  using detail::VocabularyAccess;
  constexpr std::string_view caller = "text::unload_textual_inversion";
  const detail::EmbeddingTable table(caller, encoder, selection.table);
  detail::check_not_training(caller, table);
  const auto selected = detail::select_placeholders(caller, tokenizer, table, selection.tokens);
  if (selected.empty()) return;

  std::vector<std::string> tokens;
  std::vector<bool> goes(table.rows());
  for (const auto& [token, first, count] : selected) {
    std::ranges::move(detail::vector_tokens(token, count), std::back_inserter(tokens));
    std::fill_n(goes.begin() + first, count, true);
  }
  std::vector<int64_t> order;
  std::vector<int64_t> freed;
  for (int64_t row = 0; row < table.rows(); ++row) (goes[row] ? freed : order).push_back(row);

  const at::Tensor displaced = table.displaced_rows();
  int64_t staying = -std::ssize(freed);
  for (const auto& placeholder : tokenizer.placeholders()) staying += placeholder.second;
  const int64_t restored = std::clamp<int64_t>(displaced.size(0) - staying, 0, std::ssize(freed));
  const int64_t spare = std::min(tokenizer.size(), table.rows()) - std::ssize(freed);
  order.insert(order.begin() + spare, freed.begin(), freed.begin() + restored);
  const int64_t kept = displaced.size(0) - restored;
  const auto edit = table.prepare(at::tensor(order), spare, displaced.slice(0, kept));

  // The record goes first, since a Tokenizer refuses to remove a token that it lists.
  auto& placeholders = VocabularyAccess::placeholders(tokenizer);
  auto remaining = std::exchange(placeholders, {});
  try {
    tokenizer.remove_tokens(tokens);
  } catch (...) {
    placeholders = std::move(remaining);
    throw;
  }
  for (const auto& placeholder : selected) remaining.erase(placeholder.token);
  placeholders = std::move(remaining);
  table.commit(edit, displaced.slice(0, 0, kept));
}

}  // namespace thaw::text
