#include "freeze/traced_modes.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>

#include "core/messages.h"
#include "hooks/hook_list.h"

namespace thaw::detail {
namespace {

/// Nothing unless the operator has this argument, and it is a constant.
std::optional<c10::IValue> constant_argument(const torch::jit::Node& node, std::string_view name) {
  const auto* schema = node.maybeSchema();
  const auto index = schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
  return index ? torch::jit::toIValue(node.input(*index)) : std::nullopt;
}

bool is_true(const std::optional<c10::IValue>& flag) {
  return flag && flag->isBool() && flag->toBool();
}

bool is_above_zero(const std::optional<c10::IValue>& number) {
  return number && number->isDouble() && number->toDouble() > 0;
}

bool always_records_statistics(const torch::jit::Node& node) {
  if (node.kind() != c10::aten::batch_norm && node.kind() != c10::aten::instance_norm) return false;
  const bool has_none = constant_argument(node, "running_mean").value_or(0).isNone();
  return !has_none && (is_true(constant_argument(node, "training")) ||
                       is_true(constant_argument(node, "use_input_stats")));
}

bool always_drops(const torch::jit::Node& node) {
  return is_above_zero(constant_argument(node, "dropout_p")) ||
         (is_true(constant_argument(node, "train")) &&
          (is_above_zero(constant_argument(node, "p")) ||
           is_above_zero(constant_argument(node, "dropout"))));
}

}  // namespace

void check_mode_can_be_held(std::string_view caller, const NamedModule& frozen,
                            const FreezeOptions& options) {
  if (frozen.module.script() == nullptr) return;
  if (options.keep_mode && options.keep_mode->matches(frozen.name)) return;
  for (auto* function : frozen.module.script()->type()->methods()) {
    const auto* method = torch::jit::tryToGraphFunction(*function);
    if (method == nullptr) continue;
    // What lies in a branch may depend on the mode.
    for (const auto* node : method->graph()->nodes()) {
      const bool records =
          !options.update_statistics && !options.train_norms && always_records_statistics(*node);
      if (!records && (options.keep_dropout || !always_drops(*node))) continue;
      fail(caller, describe_module(frozen.name),
           " was traced in training mode, so frozen it would ",
           records ? "go on updating its statistics" : "keep its dropout",
           ". Trace it in eval mode or script it, or set ",
           records ? "update_statistics" : "keep_dropout", " if that is what you want.");
    }
  }
}

}  // namespace thaw::detail
