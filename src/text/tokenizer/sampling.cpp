// Random splits. SentencePiece's own sampler has a generator that cannot be seeded twice or saved,
// so a run that used it could not be repeated or resumed. These draw from libtorch's.
#include <algorithm>
#include <cmath>
#include <span>

#include <ATen/ops/rand.h>
#include <sentencepiece_processor.h>

#include "text/tokenizer/sentence_piece.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail {
namespace {

double log_sum_exp(std::span<const double> values) {
  const double largest = *std::ranges::max_element(values);
  double sum = 0;
  for (const double value : values) sum += std::exp(value - largest);
  return largest + std::log(sum);
}

/// An index with probability softmax(log_weights), given a uniform number in [0, 1).
size_t draw_index(std::span<const double> log_weights, double uniform) {
  const double total = log_sum_exp(log_weights);
  for (size_t index = 0; index + 1 < log_weights.size(); ++index) {
    uniform -= std::exp(log_weights[index] - total);
    if (uniform < 0) return index;
  }
  return log_weights.size() - 1;
}

at::Tensor draw_uniforms(size_t count) {
  return at::rand({static_cast<int64_t>(count)}, at::kDouble);
}

}  // namespace

std::vector<int> SentencePiece::sample_best_splits(std::string_view text, double alpha,
                                                   int count) const {
  const auto splits = processor_->NBestEncodeAsIds(text, count);
  if (splits.size() < 2) return best_split(text);
  std::vector<double> log_weights;
  for (const auto& split : splits) {
    // A run of unknown characters is one token and has a score for each, so every character that a
    // piece covers is one such score less. The text's own length is the same in every split.
    double score = 0;
    for (const int piece : split) {
      if (processor_->IsUnknown(piece)) continue;
      const auto characters = std::ranges::count_if(
          processor_->IdToPiece(piece), [](char byte) { return !is_continuation_byte(byte); });
      score += processor_->GetScore(piece) - unknown_score_ * static_cast<double>(characters);
    }
    log_weights.push_back(alpha * score);
  }
  return splits[draw_index(log_weights, draw_uniforms(1).item<double>())];
}

// total[i] is the log of the summed weights of all splits of text[i..]. It is filled from the end;
// then each piece is drawn in proportion to its own weight times the total of what it leaves.
std::vector<int> SentencePiece::sample_all_splits(std::string_view text, double alpha) const {
  const std::string normalized = repair_utf8(processor_->Normalize(text));
  std::vector<double> total(normalized.size() + 1, 0.0);
  std::vector<std::pair<int, size_t>> choices;  // A piece and where it ends.
  std::vector<double> log_weights;
  const auto list_choices = [&](size_t begin) {
    choices.clear();
    log_weights.clear();
    for (size_t end = begin; end < normalized.size() && end - begin < longest_token();) {
      const bool is_one_character = end == begin;
      next_character(normalized, end);
      const auto id = find(std::string_view(normalized).substr(begin, end - begin));
      const int piece = static_cast<int>(id.value_or(0)) - 1;
      const bool is_known = piece >= unknown_id && piece < processor_->GetPieceSize() &&
                            !processor_->IsControl(piece) && !processor_->IsUnused(piece);
      if (!is_known && !is_one_character) continue;
      choices.emplace_back(is_known ? piece : 0, end);
      log_weights.push_back(alpha * (is_known ? processor_->GetScore(piece) : unknown_score_) +
                            total[end]);
    }
  };
  for (size_t at = normalized.size(); at-- > 0;) {
    if (is_continuation_byte(normalized[at])) continue;
    list_choices(at);
    total[at] = log_sum_exp(log_weights);
  }

  const at::Tensor uniforms = draw_uniforms(normalized.size());
  std::vector<int> pieces;
  for (size_t at = 0; at < normalized.size();) {
    list_choices(at);
    const auto [piece, end] = choices[draw_index(log_weights, uniforms.data_ptr<double>()[at])];
    // A run of unknown characters is one token.
    if (piece != 0 || pieces.empty() || pieces.back() != 0) pieces.push_back(piece);
    at = end;
  }
  return pieces;
}

}  // namespace thaw::detail
