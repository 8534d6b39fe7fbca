#include "parallel/agreement.h"

#include <algorithm>

#include <ATen/ops/scalar_tensor.h>

#include "core/digest.h"
#include "core/identity.h"
#include "core/json.h"
#include "core/messages.h"
#include "core/paths.h"
#include "train/optim/gradients.h"

namespace thaw::detail {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepReport, model, weight, gave_weight, lacks_weight, parameters,
                                   arriving, is_on_cpu, failure, ran_backward, lacks_loss, is_stale,
                                   live_buffers, scales, has_unscaled)

void check_same(std::string_view caller, Transport& ranks, std::string_view what,
                const std::string& text) {
  const auto hashes = ranks.exchange(caller, std::to_string(Digest().add(text).value()));
  const auto other = std::ranges::find_if(hashes, [&](auto& hash) { return hash != hashes[0]; });
  if (other == hashes.end()) return;
  const auto rank = other - hashes.begin();
  const auto texts = ranks.exchange(caller, text);
  const auto first = split(texts[0], '\n');
  const auto second = split(texts[rank], '\n');
  const auto [left, right] = std::ranges::mismatch(first, second);
  const auto show = [](auto line, auto end) {
    return line == end || line->empty() ? "nothing more" : quote(*line);
  };
  fail(caller, "the ranks disagree about ", what, ": rank 0 has ", show(left, first.end()),
       " where rank ", rank, " has ", show(right, second.end()), ".");
}

StepReport StepReport::of(const ModelTensors& tensors, std::optional<double> given,
                          std::vector<size_t> arriving) {
  const double weight = given.value_or(1);
  StepReport report{.model = tensors.hash(),
                    .weight = weight,
                    .gave_weight = given.has_value(),
                    .arriving = std::move(arriving)};
  for (const auto& entry : tensors.parameters()) {
    report.is_on_cpu = report.is_on_cpu && entry.tensor.is_cpu();
    report.parameters += !entry.tensor.requires_grad()                 ? frozen
                         : weight > 0 && entry.tensor.grad().defined() ? used
                                                                       : unused;
  }
  for (const size_t position : report.arriving) {
    if (weight > 0 && report.parameters[position] == unused) report.parameters[position] = used;
  }
  return report;
}

void StepReport::add_scales(const ModelTensors& tensors) {
  std::map<const void*, float> read;  // Each read may wait for a device.
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i] != used) continue;
    const auto scale = scale_of_gradient(tensors.parameters()[i].tensor);
    has_unscaled |= scale.overflow.defined();
    if (!scale.updates) continue;
    const auto [factor, is_new] = read.try_emplace(identity_of(scale.factor));
    if (is_new) factor->second = read_scalar(scale.factor);
    scales[i] = {factor->second, *scale.updates};
  }
}

StepReports::StepReports(std::string_view caller, Transport* ranks, const ModelTensors& tensors,
                         StepReport own)
    : caller_(caller), tensors_(tensors), rank_(ranks != nullptr ? ranks->rank : 0) {
  if (ranks == nullptr) {
    reports_.push_back(std::move(own));
  } else {
    std::string message;
    Json::to_msgpack(Json(own), message);
    for (const auto& bytes : ranks->exchange(caller, message)) {
      reports_.push_back(Json::from_msgpack(bytes).get<StepReport>());
    }
    if (std::ranges::count(reports_, tensors.hash(), &StepReport::model) < ranks->size) {
      check_same(caller, *ranks, "the model", tensors.description());
    }
  }
  check_same_frozen_set();
  std::vector<double> weights(reports_.size());
  std::ranges::transform(reports_, weights.begin(), &StepReport::weight);
  shares_ = normalize_weights(caller, weights);
  if (std::ranges::any_of(reports_, &StepReport::lacks_weight)) {
    fail(caller, "World::share has divided a batch unevenly, so the ranks must not count alike. ",
         "Give each rank's number of examples as the weight.");
  }
  const auto silent = std::ranges::find(reports_, false, &StepReport::gave_weight);
  if (silent != reports_.end() &&
      std::ranges::any_of(weights, [](double w) { return w != 0 && w != 1; })) {
    fail(caller, "rank ", silent - reports_.begin(), " gives no weight, and another rank does.");
  }
}

bool StepReports::is_used_here(size_t parameter) const {
  return reports_[rank_].parameters[parameter] == StepReport::used;
}

bool StepReports::is_used_anywhere(size_t parameter) const {
  return std::ranges::any_of(reports_, [&](const auto& report) {
    return report.parameters[parameter] == StepReport::used;
  });
}

void StepReports::check_same_frozen_set() const {
  for (size_t rank = 1; rank < reports_.size(); ++rank) {
    for (size_t i = 0; i < tensors_.parameters().size(); ++i) {
      const bool frozen = reports_[rank].parameters[i] == StepReport::frozen;
      if (frozen == (reports_[0].parameters[i] == StepReport::frozen)) continue;
      fail(caller_, "the ranks disagree about the schedule: ", quote(tensors_.parameters()[i].name),
           " is frozen on rank ", frozen ? rank : 0, " and trains on rank ", frozen ? 0 : rank,
           ".");
    }
  }
}

void StepReports::check_ran_backward() const {
  const bool trains =
      reports_[0].parameters.find_first_not_of(StepReport::frozen) != std::string::npos;
  if (!trains) return;
  if (std::ranges::none_of(reports_, &StepReport::ran_backward)) {
    fail(caller_, "no rank has a new gradient. Call it once a step, after backward, on the model ",
         "whose parameters the optimizer has.");
  }
  for (size_t rank = 0; rank < reports_.size(); ++rank) {
    const StepReport& report = reports_[rank];
    if (!report.lacks_loss || report.ran_backward || report.weight == 0) continue;
    fail(caller_, "rank ", rank, " has no loss and no new gradient, so its weight must be 0.");
  }
}

void StepReports::agree_on_scales() const {
  if (std::ranges::any_of(reports_, &StepReport::has_unscaled)) {
    fail(caller_,
         "the gradients have been unscaled, so each rank has looked for an overflow in its ",
         "own. Average them first, and then unscale or clip them.");
  }
  decltype(StepReport::scales) scales;
  for (const auto& report : reports_) {
    for (const auto& [i, scale] : report.scales) {
      const float first = scales.emplace(i, scale).first->second.first;
      if (first == scale.first) continue;
      fail(caller_, "the gradient of ", quote(tensors_.parameters()[i].name), " is scaled by ",
           first, " on one rank and by ", scale.first,
           " on another. Call GradScaler::step on every ",
           "rank, and give the scaler its `ranks` if it also steps gradients that are not "
           "averaged.");
    }
  }
  std::map<float, at::Tensor> factors;
  for (size_t i = 0; i < tensors_.parameters().size(); ++i) {
    // One that zero_grad has left as zeros is used, and yet may have no scale.
    const bool lacks_scale = scales.contains(i) && !reports_[rank_].scales.contains(i);
    if (reports_[rank_].parameters[i] != StepReport::unused && !lacks_scale) continue;
    const at::Tensor& parameter = tensors_.parameters()[i].tensor;
    GradientScale scale;
    if (const auto found = scales.find(i); found != scales.end()) {
      at::Tensor& factor = factors[found->second.first];
      if (!factor.defined()) factor = at::scalar_tensor(found->second.first, at::kFloat);
      scale = {factor, found->second.second};
    }
    set_scale_of_gradient(parameter, scale);
  }
}

}  // namespace thaw::detail
