// Probes: capturing what modules take or return, by name.
//
//     auto probe = thaw::probe(model, {"layer1", "layer3"});
//     model.forward(x);
//     torch::Tensor hidden = probe["layer1"];
//
// A probe holds one forward's captures for each thread, and a thread reads only its own. It works
// through hooks, so it reaches the modules that they reach. docs/probes.md has the three places
// where it changes how a result is computed, and so its last bits.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/hooks/tensors.h>

namespace thaw {

namespace detail {
struct Recording;
}  // namespace detail

/// What to probe: a selector, whose modules are read under their paths, or an alias for one module.
struct ProbeEntry {
  ProbeEntry(const char* selector) : selector(selector) {}
  ProbeEntry(std::string selector) : selector(std::move(selector)) {}
  ProbeEntry(std::string alias, std::string selector)
      : selector(std::move(selector)), alias(std::move(alias)) {}

  std::string selector;
  std::string alias;
};

struct ProbeOptions {
  /// Capture what the module takes, not what it returns.
  bool inputs = false;
  /// Which tensor, where the module takes or returns several.
  size_t index = 0;
  /// Cut captures from the autograd graph.
  bool detach = false;
  /// Move captures, and their gradients, to the CPU.
  bool to_cpu = false;
  /// Keep only this function's result, such as the first token.
  std::function<at::Tensor(const at::Tensor&)> reduce = nullptr;
  /// In backward, also keep the gradient of each tensor as it was before `reduce`.
  bool gradients = false;
};

struct ProbeRunOptions {
  /// Abandon the forward as soon as every probed module has run once.
  bool stop_early = false;
};

/// The captures of one forward. Later forwards do not change them.
class THAW_API Activations {
 public:
  explicit Activations(std::shared_ptr<const detail::Recording> recording)
      : recording_(std::move(recording)) {}

  /// An error if the module did not run, or ran more than once.
  at::Tensor at(std::string_view name) const;
  at::Tensor operator[](std::string_view name) const { return at(name); }
  /// Every call of the module, in order. An error if nothing marked the start of the forward.
  Tensors calls(std::string_view name) const;

  /// As at() and calls(), for the gradients from the latest backward. Needs
  /// ProbeOptions::gradients.
  at::Tensor gradient(std::string_view name) const;
  Tensors gradients(std::string_view name) const;

  /// Whether `name` is probed and its module ran.
  bool contains(std::string_view name) const;
  /// Every probed name, in the order given.
  std::vector<std::string> names() const;
  size_t size() const { return names().size(); }

 private:
  std::shared_ptr<const detail::Recording> recording_;
};

/// Captures until it is removed or destroyed. It may outlive the model.
class THAW_API_NODISCARD Probe {
 public:
  Probe(const ModuleRef& model, const std::vector<ProbeEntry>& entries, ProbeOptions options = {});
  Probe(Probe&&) noexcept;
  Probe& operator=(Probe&&) noexcept;
  ~Probe();

  /// Runs `forward` as one whole forward, on any thread, and returns its captures. A hookable model
  /// marks its own forwards. With any other, only each module's latest call is kept outside run(),
  /// until the model's first layer runs again.
  Activations run(const std::function<void()>& forward, const ProbeRunOptions& options = {});

  /// The captures of this thread's latest forward. The five calls after it are shorthands.
  Activations latest() const;
  at::Tensor at(std::string_view name) const { return latest().at(name); }
  at::Tensor operator[](std::string_view name) const { return at(name); }
  Tensors calls(std::string_view name) const { return latest().calls(name); }
  at::Tensor gradient(std::string_view name) const { return latest().gradient(name); }
  std::vector<std::string> names() const { return latest().names(); }

  /// Drops this thread's captures, and with them their autograd graph.
  void clear();
  /// Stops capturing. What was captured can still be read. Does nothing the second time.
  void remove();

 private:
  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

/// probe(model, {"layer1", "blocks.*"}) or probe(model, {{"early", "layer1"}, {"late", "layer3"}}).
inline Probe probe(const ModuleRef& model, std::initializer_list<ProbeEntry> entries,
                   ProbeOptions options = {}) {
  return {model, entries, std::move(options)};
}

/// probe(model, "blocks.*")
inline Probe probe(const ModuleRef& model, const ProbeEntry& entry, ProbeOptions options = {}) {
  return probe(model, {entry}, std::move(options));
}

/// For a list made at run time, of strings or of ProbeEntry.
template <std::convertible_to<ProbeEntry> Entry>
Probe probe(const ModuleRef& model, const std::vector<Entry>& entries, ProbeOptions options = {}) {
  return {model, std::vector<ProbeEntry>(entries.begin(), entries.end()), std::move(options)};
}

}  // namespace thaw
