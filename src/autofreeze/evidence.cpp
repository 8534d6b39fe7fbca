#include "autofreeze/evidence.h"

#include <cmath>

#include "core/json.h"
#include "core/messages.h"

namespace thaw {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FreezeDecision, step, from_validation, loss, limit,
                                   layers_before, layers_after, layers)

namespace detail {
namespace {

constexpr int evidence_version = 1;
constexpr size_t most_unread_losses = 256;

template <class Value>
std::optional<Value> value_or_none(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<Value>());
}

}  // namespace

void LossMean::add(const at::Tensor& loss, double weight) {
  if (unread_.size() == most_unread_losses) {
    sum_ = sum();
    unread_.clear();
  }
  // A copy, since the caller may go on to scale its loss in place.
  unread_.emplace_back(loss.detach().clone(), weight);
  weight_ += weight;
}

double LossMean::sum() const {
  double sum = sum_;
  for (const auto& [loss, weight] : unread_) {
    const auto value = loss.item<double>();
    sum += weight * (std::isfinite(value) ? value : fallback_);
  }
  return sum;
}

std::string Evidence::save(std::string_view plan) const {
  return Json{{"automatic", evidence_version},
              {"plan", plan},
              {"loss_sum", losses.sum()},
              {"loss_weight", losses.weight()},
              {"decisions", decisions},
              {"looks_done", looks_done},
              {"step", step ? Json(*step) : Json()},
              {"best_validation", best_validation ? Json(*best_validation) : Json()}}
      .dump();
}

Evidence Evidence::load(std::string_view caller, std::string_view text, std::string_view plan,
                        double baseline_loss) try {
  const Json state = parse_json(caller, std::string(text), "the state");
  if (!state.contains("automatic")) fail(caller, "this is not the state of an AutoFreezer.");
  if (const Json& version = state.at("automatic"); version != evidence_version) {
    fail(caller, "the state has format version ", version.dump(), ", and this thaw reads version ",
         evidence_version, ".");
  }
  if (const auto saved = state.at("plan").get<std::string>(); saved != plan) {
    fail(caller, "the state is of an AutoFreezer with ", printable(saved), ", but this one has ",
         plan, ".");
  }
  return {.losses = LossMean(baseline_loss, state.at("loss_sum"), state.at("loss_weight")),
          .decisions = state.at("decisions"),
          .looks_done = state.at("looks_done"),
          .step = value_or_none<int64_t>(state.at("step")),
          .best_validation = value_or_none<double>(state.at("best_validation"))};
} catch (const Json::exception&) {
  fail(caller, "the state is damaged: it must come from AutoFreezer::state.");
}

}  // namespace detail
}  // namespace thaw
