// One answer for a text or a pair: a label, several labels, or a score.
#include <algorithm>
#include <numeric>

#include "batches.h"
#include "predictor.h"
#include "table/unicode.h"

namespace finetune::predict {

namespace {

class Labeller final : public Predictor {
 public:
  Labeller(const Trained& trained, const Arguments& arguments)
      : trained_(trained), arguments_(arguments), labels_(trained.purpose.labels) {}

  size_t rows_at_once() const override {
    return std::max<size_t>(512, arguments_.batch_size.value_or(0));
  }

  void predict(const std::vector<Example>& examples,
               std::vector<Prediction>& predictions) override {
    const int64_t limit = trained_.anatomy.max_length;
    std::vector<Row> rows;
    std::vector<bool> is_cut;
    for (const Example& example : examples) {
      Row row = encode(example, limit + 1);
      is_cut.push_back(row.size() > limit);
      rows.push_back(is_cut.back() ? encode(example, limit) : std::move(row));
    }
    for_logits_of_each(trained_, arguments_, rows, [&](size_t row, const at::Tensor& logits) {
      if (trained_.purpose.task == TaskKind::regress) {
        add_scores(logits, predictions[row]);
      } else {
        add_labels(logits, predictions[row]);
      }
      if (is_cut[row]) predictions[row]["truncated"] = true;
    });
  }

 private:
  /// Trimmed, as in training: to a byte-level tokenizer a space is part of a word.
  Row encode(const Example& example, int64_t max_length) const {
    const auto& tokenizer = *trained_.tokenizer;
    const thaw::text::EncodeOptions options{.max_length = max_length};
    const bool is_pair = !arguments_.table.pair.empty() || !trained_.purpose.pair_column.empty();
    Row row(is_pair ? tokenizer.encode_pair(trim(example.text), trim(example.pair), options)
                    : tokenizer.encode(trim(example.text), options));
    // A decoder's tokenizer makes nothing of an empty text.
    if (row.ids.empty()) row.ids.push_back(static_cast<int32_t>(tokenizer.end_id().value_or(0)));
    return row;
  }

  void add_scores(const at::Tensor& logits, Prediction& prediction) const {
    const float* scores = logits.data_ptr<float>();
    if (labels_.size() == 1) prediction["score"] = scores[0];
    for (size_t i = 0; labels_.size() > 1 && i < labels_.size(); ++i) {
      prediction["scores"][labels_[i]] = scores[i];
    }
  }

  void add_labels(const at::Tensor& logits, Prediction& prediction) const {
    const bool is_one = trained_.purpose.task == TaskKind::classify;
    const at::Tensor all = is_one ? logits.softmax(0) : logits.sigmoid();
    const float *probabilities = all.data_ptr<float>(), *scores = logits.data_ptr<float>();
    std::vector<size_t> order(labels_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t label) { return scores[label]; });

    if (is_one) {
      prediction["label"] = labels_[order[0]];
      prediction["probability"] = probabilities[order[0]];
    } else {
      Prediction& chosen = prediction["labels"] = Prediction::array();
      for (const size_t label : order) {
        if (probabilities[label] > arguments_.threshold.value_or(0.5))
          chosen.push_back(labels_[label]);
      }
    }
    order.resize(std::min<size_t>(order.size(), arguments_.top.value_or(INT64_MAX)));
    if (order.empty()) return;
    // Appended, since looking a key up takes as long as the list is.
    Prediction::object_t listed;
    listed.reserve(order.size());
    for (const size_t label : order) listed.emplace_back(labels_[label], probabilities[label]);
    prediction["probabilities"] = std::move(listed);
  }

  const Trained& trained_;
  const Arguments& arguments_;
  const std::vector<std::string>& labels_;
};

}  // namespace

std::unique_ptr<Predictor> make_labeller(const Trained& trained, const Arguments& arguments) {
  return std::make_unique<Labeller>(trained, arguments);
}

}  // namespace finetune::predict
