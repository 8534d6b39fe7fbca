// Random splits. SentencePiece's own sampler has a generator that cannot be seeded twice or saved,
// so a run that used it could not be repeated or resumed. These draw from libtorch's.
#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include <ATen/ops/rand.h>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer/models/unigram.h"

namespace thaw::detail::tokenizing {
namespace {

double log_sum_exp(std::span<const double> values) {
  const double largest = std::ranges::max(values);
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

/// Every piece that may occur in a text. A place is a byte of its words, laid end to end.
class Lattice {
 public:
  struct Arc {
    ModelToken token;
    double score;
  };

  Lattice(const Unigram& model, const Words& words, const TokenizeOptions& options) {
    for (size_t word = 0; word < words.ranges.size(); ++word) {
      const ByteRange range = words.ranges[word];
      for (size_t at = range.begin; at < range.end; ++at) {
        if (starts_character(words.text.bytes, at)) {
          model.for_each_piece(words.text.view({at, range.end}), options,
                               [&](int64_t id, size_t length, double score) {
                                 arcs_.push_back({{id, {at, at + length}, word}, score});
                               });
        }
        starts_.push_back(arcs_.size());
      }
    }
  }

  size_t size() const { return starts_.size() - 1; }
  std::span<const Arc> from(size_t place) const {
    return std::span(arcs_).subspan(starts_[place], starts_[place + 1] - starts_[place]);
  }

 private:
  std::vector<Arc> arcs_;
  std::vector<size_t> starts_ = {0};
};

// total[i] is the log of the summed weights of all splits of text[i..]. It is filled from the end;
// then each piece is drawn in proportion to its own weight times the total of what it leaves.
std::vector<ModelToken> sample_all_splits(const Lattice& lattice, double alpha) {
  std::vector<double> total(lattice.size() + 1, 0.0);
  std::vector<double> log_weights;
  const auto weigh = [&](size_t place) {
    log_weights.clear();
    for (const auto& [token, score] : lattice.from(place)) {
      log_weights.push_back(alpha * score + total[place + token.range.size()]);
    }
    return std::span(log_weights);
  };
  for (size_t place = lattice.size(); place-- > 0;) {
    if (!lattice.from(place).empty()) total[place] = log_sum_exp(weigh(place));
  }
  const at::Tensor uniforms = draw_uniforms(lattice.size());
  std::vector<ModelToken> pieces;
  for (size_t place = 0; place < lattice.size(); place += pieces.back().range.size()) {
    const size_t choice = draw_index(weigh(place), uniforms.data_ptr<double>()[place]);
    pieces.push_back(lattice.from(place)[choice].token);
  }
  return pieces;
}

/// Lists splits from the best on. Each is an earlier one up to some place, then a detour, and then
/// the best way to the end.
class BestSplits {
 public:
  BestSplits(const Lattice& lattice, size_t count)
      : lattice_(lattice), best_score_(lattice.size() + 1, 0.0), best_arc_(lattice.size()) {
    for (size_t place = lattice.size(); place-- > 0;) {
      for (const Lattice::Arc& arc : lattice.from(place)) {
        if (best_arc_[place] != nullptr && score_by(place, arc) <= best_score_[place]) continue;
        best_score_[place] = score_by(place, arc);
        best_arc_[place] = &arc;
      }
    }
    std::multimap<double, Split> next{{0.0, {}}};
    while (splits_.size() < count && !next.empty()) {
      splits_.push_back(next.extract(next.begin()).mapped());
      offer_detours(next, count - splits_.size());
    }
  }

  std::vector<double> log_weights(double alpha) const {
    std::vector<double> weights;
    weights.reserve(splits_.size());
    for (const Split& split : splits_) weights.push_back(-alpha * split.loss);
    return weights;
  }

  std::vector<ModelToken> pieces(size_t index) const {
    std::vector<const Lattice::Arc*> arcs = best_arc_;
    for (; index > 0; index = splits_[index].earlier) {
      arcs[splits_[index].place] = splits_[index].detour;
    }
    std::vector<ModelToken> pieces;
    for (size_t place = 0; place < lattice_.size(); place += pieces.back().range.size()) {
      pieces.push_back(arcs[place]->token);
    }
    return pieces;
  }

 private:
  struct Split {
    double loss = 0;  // Against the score of the best.
    size_t earlier = 0;
    size_t place = 0;
    const Lattice::Arc* detour = nullptr;
  };

  double score_by(size_t place, const Lattice::Arc& arc) const {
    return arc.score + best_score_[place + arc.token.range.size()];
  }

  /// From the latest split. `next` keeps only the `room` best.
  void offer_detours(std::multimap<double, Split>& next, size_t room) const {
    const Split& last = splits_.back();
    size_t place = last.detour == nullptr ? 0 : last.place + last.detour->token.range.size();
    for (; room > 0 && place < lattice_.size(); place += best_arc_[place]->token.range.size()) {
      for (const Lattice::Arc& arc : lattice_.from(place)) {
        const double loss = last.loss + (best_score_[place] - score_by(place, arc));
        if (&arc == best_arc_[place] || (next.size() >= room && loss >= next.rbegin()->first)) {
          continue;
        }
        next.emplace(loss, Split{loss, splits_.size() - 1, place, &arc});
        if (next.size() > room) next.erase(std::prev(next.end()));
      }
    }
  }

  const Lattice& lattice_;
  std::vector<double> best_score_;  // From each place to the end.
  std::vector<const Lattice::Arc*> best_arc_;
  std::vector<Split> splits_;
};

}  // namespace

std::vector<ModelToken> sample_split(const Unigram& model, const Words& words,
                                     const TokenizeOptions& options) {
  const auto [alpha, nbest] = *options.sampling;
  const Lattice lattice(model, words, options);
  if (!nbest) return sample_all_splits(lattice, alpha);
  const BestSplits splits(lattice, static_cast<size_t>(*nbest));
  const std::vector<double> weights = splits.log_weights(alpha);
  return splits.pieces(weights.size() < 2 ? 0
                                          : draw_index(weights, draw_uniforms(1).item<double>()));
}

}  // namespace thaw::detail::tokenizing
