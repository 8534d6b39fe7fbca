// Where updates meet a model's operators: a note on the weight, and a stage of the interceptor.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "adapt/update.h"
#include "compat/interceptor.h"

namespace thaw::detail::lora {

/// What all the sites of one adapter share.
struct Switches {
  std::atomic<bool> is_enabled = true;
  /// Refuse any use of a weight that a merge would change, since training has yet to begin.
  bool must_merge = false;
};

/// The updates of one weight, which apply for as long as it lives. There are two where both a table
/// and the head that is tied to it have one.
class Site final : public AdaptedWeight {
 public:
  Site(std::vector<const Update*> updates, const Switches& switches);
  ~Site();
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;

  at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                    Product base) override;
  bool is_enabled() const override { return switches_.is_enabled; }
  /// Any of the interceptor's operators that reads the weight.
  Results run(Operator op, Arguments arguments, const RestOfChain& rest);

  const Layer& layer() const { return updates_.front()->layer; }
  /// Whether an operator has read the weight otherwise than its layers do.
  bool has_other_use() const { return has_other_use_; }

 private:
  /// The first update that `fits`. Null if there is none, or if the adapter is disabled.
  const Update* update_for(c10::function_ref<bool(const Update&)> fits);

  std::vector<const Update*> updates_;
  const Switches& switches_;
  std::atomic<bool> has_other_use_ = false;
};

/// Keeps the stage in the chain. Its weights bring other threads there.
std::shared_ptr<void> intercept_adapted(std::string_view caller);

}  // namespace thaw::detail::lora
