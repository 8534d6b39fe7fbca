// How a Checkpointer is given the further parts of a run.
#pragma once

#include <concepts>
#include <locale>
#include <memory>
#include <sstream>
#include <string>

#include <thaw/core/api.h>
#include <thaw/core/error.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/stateful.h>

namespace torch::optim {
class LRScheduler;
class ReduceLROnPlateauScheduler;
}  // namespace torch::optim

namespace thaw {

namespace detail {

template <class Random>
concept StandardRandom = std::copyable<Random> && requires(Random random, std::stringstream text) {
  typename Random::result_type;
  text << random;
  text >> random;
};

/// An engine or a distribution, as the text that the standard defines for it.
template <StandardRandom Random>
class StandardRandomState final : public Stateful {
 public:
  explicit StandardRandomState(Random* random) : random_(random) {}

  StateDict state_dict() const override {
    StateDict saved;
    saved.metadata()["state"] = as_text(*random_);
    return saved;
  }

  Commit prepare_load(const StateDict& saved) override {
    const auto found = saved.metadata().find("state");
    std::istringstream text(found == saved.metadata().end() ? "" : found->second);
    text.imbue(std::locale::classic());
    Random loaded = *random_;
    if (!(text >> loaded) || as_text(loaded) != text.view()) {
      throw Error("StateRef", "this is not the state of such a random engine or distribution.");
    }
    return [random = random_, loaded] { *random = loaded; };
  }

  bool is_per_rank() const override { return true; }

 private:
  static std::string as_text(const Random& random) {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text << random;
    return text.str();
  }

  Random* random_;
};

}  // namespace detail

/// Made implicitly from a pointer to something that has state. It does not keep that alive, and a
/// null pointer is an error.
class THAW_API StateRef {
 public:
  /// A class of your own, a Freezer, an RngTracker or TrainableTokens.
  StateRef(Stateful* state);
  /// libtorch's schedulers. The rates themselves are saved with their optimizer.
  StateRef(torch::optim::LRScheduler* scheduler);
  StateRef(torch::optim::ReduceLROnPlateauScheduler* scheduler);
  /// A tensor outside any module, such as a learnt coefficient. It is loaded in place.
  StateRef(at::Tensor* tensor);

  /// A further model, held in any way.
  template <class Model>
    requires std::constructible_from<ModuleRef, const Model&> &&
             (!std::derived_from<Model, Stateful>)
  StateRef(Model* model) : state_(module_state(*not_null(model))) {}

  /// A random engine or distribution of the standard library. Each rank has its own.
  template <detail::StandardRandom Random>
    requires(!std::derived_from<Random, Stateful>)
  StateRef(Random* random)
      : state_(std::make_shared<detail::StandardRandomState<Random>>(not_null(random))) {}

  const std::shared_ptr<Stateful>& state() const { return state_; }

 private:
  template <class Pointee>
  static Pointee* not_null(Pointee* pointer) {
    if (pointer == nullptr) throw Error("StateRef", "the pointer is null.");
    return pointer;
  }
  static std::shared_ptr<Stateful> module_state(const ModuleRef& model);

  std::shared_ptr<Stateful> state_;
};

}  // namespace thaw
