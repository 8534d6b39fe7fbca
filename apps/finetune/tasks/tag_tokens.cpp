// A tag for each word, which the word's first token carries.
//
// A long sentence becomes several samples, and is scored whole. A word in which the tokenizer finds
// nothing is taken to be outside any entity. So every entity of a file counts.
#include <algorithm>
#include <map>

#include <ATen/ops/full.h>

#include <thaw/inspect/layer_analysis.h>
#include <thaw/softmax/cross_entropy.h>

#include "entities.h"
#include "tasks/labelled.h"
#include "tasks/statistics.h"

namespace finetune {

namespace {

constexpr int32_t no_token = -1;

class TagTokens final : public LabelledTask {
 public:
  explicit TagTokens(const Table& train) : LabelledTask(Classes(train)) {}

  void encode(const Example& example, const Table& table, RowEncoder& encoder,
              std::vector<Sample>& samples) const override {
    const auto tags = ids_of(example.labels, table, example.line);
    const auto tokens =
        encoder.tokenizer.encode_words(example.words, {.add_special_tokens = false});
    auto next = tags.begin();
    for (auto& window :
         cut_into_windows(encoder.tokenizer, tokens, tags.size(), encoder.max_length)) {
      const auto first = std::exchange(next, next + std::ssize(window.starts));
      samples.push_back({.row = std::move(window.row),
                         .classes = {first, next},
                         .starts = std::move(window.starts),
                         .continues = first != tags.begin()});
    }
  }

  at::Tensor targets(Samples samples, int64_t length) const override {
    at::Tensor targets = at::full({std::ssize(samples), length}, ignored, at::kLong);
    auto tags = targets.accessor<int64_t, 2>();
    for (int64_t row = 0; row < std::ssize(samples); ++row) {
      for (size_t word = 0; const int32_t start : samples[row]->starts) {
        const int32_t tag = samples[row]->classes[word++];
        if (start != no_token) tags[row][start] = tag;
      }
    }
    return targets;
  }

  int64_t weight(const Sample& sample) const override {
    return std::ssize(sample.starts) - std::ranges::count(sample.starts, no_token);
  }

  Reading read(const Model& model, const Batch& batch) const override {
    const at::Tensor logits = model.logits(batch.tokens).cpu(), targets = batch.targets.cpu();
    const at::Tensor counts = targets != ignored, best = logits.argmax(2).to(at::kInt);
    Reading reading{.logits = logits.index({counts}), .classes = targets.index({counts})};
    reading.loss = thaw::cross_entropy(reading.logits, reading.classes).item<double>();
    const auto tags = best.accessor<int32_t, 2>();
    for (int64_t row = 0; row < logits.size(0); ++row) {
      auto& answer = reading.answers.emplace_back();
      for (const int32_t start : batch.samples[row]->starts) {
        answer.classes.push_back(start == no_token ? no_token : tags[row][start]);
      }
    }
    return reading;
  }

  Scores score(std::span<const Sample> samples, std::span<const Answer> answers,
               double /*loss*/) const override {
    const auto name = [&](int32_t tag) {
      return tag == no_token ? "O" : std::string_view(labels()[tag]);
    };
    // The whole file as one sequence, with an O between its sentences.
    std::vector<std::string_view> right, given;
    for (size_t i = 0; i < samples.size(); ++i) {
      if (!samples[i].continues) {
        right.emplace_back("O");
        given.emplace_back("O");
      }
      std::ranges::transform(samples[i].classes, std::back_inserter(right), name);
      std::ranges::transform(answers[i].classes, std::back_inserter(given), name);
    }
    const auto entities = find_entities(right, mark_spans(labels()));
    std::map<std::string, LabelScore> by_type;
    for (const auto& entity : entities) ++by_type[entity.type].examples;
    for (const auto& entity : find_entities(given, mark_spans(labels()))) {
      const auto found = std::ranges::lower_bound(entities, entity.begin, {}, &Entity::begin);
      ++by_type[entity.type].answered;
      if (found != entities.end() && *found == entity) ++by_type[entity.type].correct;
    }
    Scores scores;
    for (auto& [type, score] : by_type) scores.labels.emplace_back(score).label = type;
    scores.metrics = micro_metrics(scores.labels);
    return scores;
  }

  void aim_probes(thaw::LayerBatch& probe, const at::Tensor& targets) const override {
    probe.labels = targets;
  }
};

}  // namespace

std::unique_ptr<Task> make_tag_tokens(const Table& train) {
  return std::make_unique<TagTokens>(train);
}

}  // namespace finetune
