// A table of a model's modules: output shapes, parameter counts, frozen state and hook routes.
//
//     std::cout << thaw::summary(model, [&] { model.forward(x); });
//
// A Summary is a plain value that holds nothing of the model. While summary() runs a forward, no
// other thread may use the model.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/hooks/hooks.h>

namespace thaw {

struct SummaryOptions {
  /// Lists modules down to this depth: 1 is the model and its children. By default, all.
  std::optional<int64_t> depth = std::nullopt;
};

struct ModuleSummary {
  /// The dotted path, which is empty for the model itself.
  std::string name;
  std::string type;
  /// Of each tensor that its first call returned.
  std::vector<std::vector<int64_t>> output_shapes;
  /// How often hooks saw it run.
  int64_t calls = 0;
  /// The values in its own and its submodules' parameters. A tied tensor counts once.
  int64_t parameters = 0;
  /// Those of them that require a gradient.
  int64_t trainable = 0;
  HookRoute route = HookRoute::none;
};

struct THAW_API Summary {
  /// The model first, then as in named_modules().
  std::vector<ModuleSummary> modules;

  std::string table() const;
};

THAW_API std::ostream& operator<<(std::ostream& stream, const Summary& summary);

/// Without output shapes.
THAW_API Summary summary(const ModuleRef& model, const SummaryOptions& options = {});

/// Calls `forward`, which runs the model once, in eval mode and without gradients. Afterwards the
/// model's modes, its buffers and the random state are as they were, also if `forward` throws.
THAW_API Summary summary(const ModuleRef& model, const std::function<void()>& forward,
                         const SummaryOptions& options = {});

}  // namespace thaw
