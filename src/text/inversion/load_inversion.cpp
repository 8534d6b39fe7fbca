// Adding placeholders to a tokenizer and a table, both or neither, and taking them out again.
#include <algorithm>
#include <set>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <thaw/text/textual_inversion.h>
#include <thaw/text/tokenizer.h>

#include "core/messages.h"
#include "text/inversion/sources.h"
#include "text/inversion/table.h"
#include "text/tokenizer/state.h"
#include "text/tokenizer/vocabulary_access.h"

namespace thaw::detail {
namespace {

/// The token that a text would use comes first: to XLM-RoBERTa, "cat" is "▁cat", and the token
/// "cat" is the middle of some other word.
std::optional<int64_t> find_word(const text::Vocabulary& vocabulary, const std::string& word) {
  if (const auto* tokenizer = dynamic_cast<const text::Tokenizer*>(&vocabulary)) {
    const std::vector<std::string> tokens = tokenizer->tokenize(word);
    if (tokens.size() == 1 && tokens[0] != tokenizer->special_tokens().unk) {
      return vocabulary.find(tokens[0]);
    }
  }
  return vocabulary.find(word);
}

std::vector<std::string> list_new_tokens(std::string_view caller,
                                         const std::vector<TokenEmbedding>& embeddings,
                                         const text::Vocabulary& tokenizer) {
  std::vector<std::string> tokens;
  std::set<std::string> seen;
  for (const TokenEmbedding& embedding : embeddings) {
    const int64_t count = embedding.vectors.size(0);
    // diffusers would take a "tok_1" that exists for the second vector of even a lone "tok".
    for (int64_t index = 0; index < std::max<int64_t>(count, 2); ++index) {
      const std::string token = vector_token(embedding.token, index);
      if (tokenizer.find(token)) {
        fail(caller, "the tokenizer already has ", quote(token), ". Choose another token than ",
             quote(embedding.token), ", or unload it first.");
      }
      if (index == count) break;
      tokenizing::check_added_token(caller, token);
      if (!seen.insert(token).second) fail(caller, "the token ", quote(token), " is given twice.");
      tokens.push_back(token);
    }
  }
  return tokens;
}

at::Tensor cast_to_table(std::string_view caller, const TokenEmbedding& embedding,
                         const EmbeddingTable& table) {
  if (embedding.vectors.size(1) != table.width()) {
    fail(caller, embedding.origin, " has vectors of width ", embedding.vectors.size(1), ", but ",
         "the table's rows have ", table.width(), ". It was made for another encoder.");
  }
  const auto is_finite = [](const at::Tensor& values) {
    return values.to(at::kCPU).to(at::kDouble).isfinite().all().item<bool>();
  };
  if (!is_finite(embedding.vectors)) {
    fail(caller, embedding.origin, " holds a value that is not finite.");
  }
  at::Tensor cast = embedding.vectors.to(table.weight().device(), table.weight().scalar_type());
  if (!is_finite(cast)) {
    fail(caller, embedding.origin, " holds a value that is not finite as ", cast.scalar_type(),
         ".");
  }
  return cast;
}

at::Tensor mean_row(const at::Tensor& rows) { return rows.mean(0, /*keepdim=*/true); }

/// Holds a user's tokenizer to its interface, since the rows are already placed.
void add_or_roll_back(std::string_view caller, const std::vector<std::string>& tokens,
                      text::Vocabulary& tokenizer) {
  int64_t id = tokenizer.size();
  try {
    tokenizer.add_tokens(tokens);
    for (const std::string& token : tokens) {
      if (tokenizer.find(token) != id++) {
        fail(caller, "the tokenizer did not give ", quote(token), " the next id, ", id - 1, ".");
      }
    }
  } catch (...) {
    std::vector<std::string> added = tokens;
    std::erase_if(added, [&](const std::string& token) { return !tokenizer.find(token); });
    if (!added.empty()) tokenizer.remove_tokens(added);
    throw;
  }
}

std::vector<std::string> install(std::string_view caller,
                                 const std::vector<TokenEmbedding>& embeddings,
                                 text::Vocabulary& tokenizer, const EmbeddingTable& table) {
  check_not_training(caller, table);
  std::vector<std::string> tokens = list_new_tokens(caller, embeddings, tokenizer);
  const at::Tensor old = table.weight().detach();
  const int64_t first = tokenizer.size();
  const int64_t end = first + std::ssize(tokens);
  const int64_t missing = std::max<int64_t>(first - table.rows(), 0);

  std::vector<at::Tensor> values;
  if (missing > 0) values.push_back(mean_row(old).expand({missing, -1}));
  for (const TokenEmbedding& embedding : embeddings) {
    values.push_back(cast_to_table(caller, embedding, table));
  }
  const at::Tensor order = at::arange(std::max(end, table.rows()), at::kLong);
  const auto edit = table.prepare(order.clamp_max(table.rows()), first - missing, at::cat(values));
  at::Tensor displaced = old.slice(0, first, end).cpu().clone();
  if (const at::Tensor earlier = table.displaced_rows(); earlier.size(0) > 0) {
    displaced = at::cat({earlier, displaced});
  }

  add_or_roll_back(caller, tokens, tokenizer);
  table.commit(edit, displaced);
  for (const TokenEmbedding& embedding : embeddings) {
    VocabularyAccess::placeholders(tokenizer)[embedding.token] = embedding.vectors.size(0);
  }
  if (missing > 0) {
    log(LogLevel::warning, "the table had no rows for the tokenizer's last ", missing,
        " ids; they start as the mean row");
  }
  return tokens;
}

}  // namespace
}  // namespace thaw::detail

namespace thaw::text {

std::vector<std::string> load_textual_inversion(const InversionSource& source,
                                                Vocabulary& tokenizer, const ModuleRef& encoder,
                                                const InversionOptions& options) {
  return load_textual_inversions({source}, tokenizer, encoder, options);
}

std::vector<std::string> load_textual_inversions(const std::vector<InversionSource>& sources,
                                                 Vocabulary& tokenizer, const ModuleRef& encoder,
                                                 const InversionOptions& options) {
  constexpr std::string_view caller = "text::load_textual_inversion";
  const detail::EmbeddingTable table(caller, encoder, options.table);
  return detail::install(caller, detail::read_embeddings(caller, sources, options), tokenizer,
                         table);
}

std::vector<std::string> add_placeholder(const std::string& token, Vocabulary& tokenizer,
                                         const ModuleRef& encoder,
                                         const PlaceholderOptions& options) {
  constexpr std::string_view caller = "text::add_placeholder";
  if (options.vectors < 1 || options.vectors > detail::max_placeholder_vectors) {
    detail::fail(caller, "vectors must be from 1 to ", detail::max_placeholder_vectors, ", not ",
                 options.vectors, ".");
  }
  const detail::EmbeddingTable table(caller, encoder, options.table);
  at::Tensor rows = table.weight().detach().slice(0, 0, tokenizer.size());
  if (!options.initializer.empty()) {
    const std::optional<int64_t> id = detail::find_word(tokenizer, options.initializer);
    if (!id || *id >= table.rows()) {
      detail::fail(caller, "the initializer ", detail::quote(options.initializer), " is not one ",
                   "token with a row. Choose a commoner word.");
    }
    rows = rows.narrow(0, *id, 1);
  }
  const detail::TokenEmbedding start{
      .token = token,
      .vectors = detail::mean_row(rows).expand({options.vectors, -1}),
      .origin = "the initial row"};
  return detail::install(caller, {start}, tokenizer, table);
}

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
