// Finding the first module to produce a NaN or an infinity.
//
//     thaw::NanGuard guard(model);
//     model.forward(x).backward();
//     guard.check();  // Throws, before the optimizer spreads the damage.
//     optimizer.step();
//
// A guard only looks: it logs the first fault and lets the forward go on. It owns its hooks and may
// outlive the model. Any thread may read it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>

namespace thaw {

struct NanGuardOptions {
  /// The modules to watch. Those that hooks cannot reach are passed over.
  Selector modules = "**";
  /// In backward, also watch the gradients of their outputs.
  bool gradients = false;
  /// Let outputs hold -inf, as masked logits do.
  bool allow_negative_infinity = false;
};

struct NanFault {
  /// The dotted path of the module.
  std::string module;
  /// Whether it was in a gradient, of the module's output or of a parameter, and not in the output.
  bool in_gradient = false;
  /// What was found, and whether the module's inputs or weights were already spoilt.
  std::string message;
};

/// Names the module in which a NaN or an infinity first appears.
class THAW_API_NODISCARD NanGuard {
 public:
  explicit NanGuard(const ModuleRef& model, const NanGuardOptions& options = {});
  NanGuard(NanGuard&&) noexcept;
  NanGuard& operator=(NanGuard&&) noexcept;
  ~NanGuard();

  /// The first fault since construction or reset(), or else one in the gradients that the watched
  /// modules' parameters have now.
  std::optional<NanFault> fault() const;
  /// An Error with the fault's message, if there is one.
  void check() const;
  /// Forgets the fault and looks for the next.
  void reset();

 private:
  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace thaw
