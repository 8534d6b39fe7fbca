#include "measure.h"

#include <ATen/core/grad_mode.h>
#include <malloc.h>
#include <nlohmann/json.hpp>

#include "progress.h"

namespace finetune {

namespace {

/// Fills in the answers of the other ranks. CBOR, unlike JSON's text, holds any number.
void exchange(const thaw::Ranks& ranks, const std::vector<Rows>& own,
              std::vector<Answer>& answers) {
  using Json = nlohmann::json;
  if (ranks.size() == 1) return;
  Json sent = Json::array();
  for (const auto& rows : own) {
    for (const size_t row : rows) sent.push_back({row, answers[row].classes, answers[row].score});
  }
  std::string bytes;
  Json::to_cbor(sent, bytes);
  for (const auto& received : ranks.all_gather(bytes)) {
    for (const Json& each : Json::from_cbor(received)) answers.at(each[0]) = {each[1], each[2]};
  }
}

}  // namespace

void read_batches(const Model& model, const Dataset& examples, const std::vector<Rows>& batches,
                  const ReadingVisitor& visit) {
  const at::NoGradGuard no_gradients;
  model.module().eval();
  for (size_t done = 0; const auto& rows : batches) {
    // glibc seldom uses an aligned block again while small ones lie around it.
    if (++done % 32 == 0) malloc_trim(0);
    if (!visit(rows, examples.task->read(model, examples.batch(rows)))) return;
  }
}

std::optional<Measurement> measure(const Model& model, const Dataset& examples, size_t batch_size,
                                   const thaw::Ranks& ranks, const ReadingVisitor& visit) {
  std::vector<Rows> batches;
  for (const auto& rows : examples.pass(batch_size)) {
    if (auto own = ranks.share(rows); !own.empty()) batches.push_back(std::move(own));
  }
  std::vector<Answer> answers(examples.size());
  double loss = 0;
  double weight = 0;
  bool goes_on = true;
  read_batches(model, examples, batches, [&](const Rows& rows, const Reading& reading) {
    loss += reading.loss * static_cast<double>(examples.weight(rows));
    weight += static_cast<double>(examples.weight(rows));
    for (size_t i = 0; i < rows.size(); ++i) answers[rows[i]] = reading.answers[i];
    return goes_on = !visit || visit(rows, reading);
  });
  if (!goes_on) return std::nullopt;
  exchange(ranks, batches, answers);
  loss = ranks.mean(loss / weight, weight);
  return Measurement{loss, examples.task->score(examples.samples, answers, loss)};
}

Validation validate(const Model& model, const Dataset& examples, int64_t step, size_t batch_size,
                    const thaw::Ranks& ranks) {
  const auto [loss, scores] = measure(model, examples, batch_size, ranks).value();
  model.module().train();
  Validation validation{step, loss, scores.metrics};
  say("step " + std::to_string(step) + ": validation " + describe(validation.all()));
  return validation;
}

}  // namespace finetune
