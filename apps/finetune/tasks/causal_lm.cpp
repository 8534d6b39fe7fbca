// The next token of a text.
//
// Plain text is cut into blocks. A row of a table is a document: it gets the end token, and shares
// no block with another.
#include <algorithm>
#include <cmath>

#include <ATen/ops/full.h>

#include "tasks/task.h"

namespace finetune {

namespace {

class CausalLm final : public Task {
 public:
  void encode(const Example& example, const Table& table, RowEncoder& encoder,
              std::vector<Sample>& samples) const override {
    auto ids = encoder.tokenizer.encode(example.text).ids;
    const bool is_document = table.format != Format::plain_text;
    const auto end = encoder.tokenizer.end_id();
    if (is_document && end && (ids.empty() || ids.back() != *end)) ids.push_back(*end);
    if (ids.size() < 2) {
      throw DataError(table.file, example.line,
                      "this text has fewer than two tokens, so none of it can be predicted");
    }
    for (int64_t first = 0; first + 1 < std::ssize(ids); first += encoder.max_length) {
      const int64_t last = std::min<int64_t>(first + encoder.max_length, std::ssize(ids));
      Sample& sample = samples.emplace_back(Sample{.continues = is_document && first > 0});
      sample.row.ids.assign(ids.begin() + first, ids.begin() + last);
    }
  }

  // The model shifts them. Padding is told by its position, since its id may be the end token's.
  at::Tensor targets(Samples samples, int64_t length) const override {
    at::Tensor targets = at::full({std::ssize(samples), length}, ignored, at::kLong);
    auto ids = targets.accessor<int64_t, 2>();
    for (int64_t row = 0; row < std::ssize(samples); ++row) {
      std::ranges::copy(samples[row]->row.ids, ids[row].data());
    }
    return targets;
  }

  int64_t weight(const Sample& sample) const override { return sample.row.size() - 1; }

  Reading read(const Model& model, const Batch& batch) const override {
    return {.loss = model.loss(batch.tokens, batch.targets).item<double>(),
            .answers = std::vector<Answer>(batch.samples.size())};
  }

  Scores score(std::span<const Sample> /*samples*/, std::span<const Answer> /*answers*/,
               double loss) const override {
    return {.metrics = {{"loss", loss}, {"perplexity", std::exp(loss)}}};
  }
};

}  // namespace

std::unique_ptr<Task> make_causal_lm() { return std::make_unique<CausalLm>(); }

}  // namespace finetune
