#include "text/tokenizer/stages/stages.h"

namespace thaw::detail::tokenizing {

MetaspaceSettings::MetaspaceSettings(const JsonValue& stage)
    : mark(stage["replacement"].character()) {
  const std::string scheme = stage["prepend_scheme"].text().value_or("always");
  if (scheme == "never" || stage["add_prefix_space"].flag() == false) {
    prepend = Prepend::never;
  } else if (scheme == "first") {
    prepend = Prepend::first;
  } else if (scheme != "always") {
    stage["prepend_scheme"].refuse(R"("always", "first" or "never")");
  }
}

std::vector<JsonValue> flatten_stages(const JsonValue& stage, const std::string& key) {
  constexpr size_t max_stages = 256;
  if (!stage) return {};
  // Old files leave out a Sequence's type.
  if (stage["type"].text().value_or(stage[key] ? "Sequence" : "") != "Sequence") return {stage};
  std::vector<JsonValue> stages;
  for (const JsonValue& member : stage[key].elements()) {
    std::ranges::move(flatten_stages(member, key), std::back_inserter(stages));
    if (stages.size() > max_stages) stage[key].refuse(concat("at most ", max_stages, " stages"));
  }
  return stages;
}

}  // namespace thaw::detail::tokenizing
