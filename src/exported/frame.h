// Running the steps of a plan.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>

#include "exported/continuation.h"
#include "exported/instance.h"
#include "exported/packed_batch.h"
#include "exported/plan.h"

namespace thaw::detail::exported {

/// What all the frames of one forward share. A hook may keep it, to run a call again.
struct Forward {
  std::shared_ptr<const Instance> instance;
  std::shared_ptr<const Plan> plan;
  /// The model's, unless it is that of the export.
  std::optional<at::ScalarType> other_dtype;
  /// Null unless the batch has been surveyed.
  std::shared_ptr<const Findings> findings;
};

/// The values of one run of a region.
class Frame {
 public:
  Frame(const Forward& forward, Sizes sizes) : forward_(forward), sizes_(std::move(sizes)) {}

  void set(ValueId id, c10::IValue value) { slots_[id] = {std::move(value)}; }
  /// Padded. None if it was not computed.
  c10::IValue get(ValueId id);

  /// Which positions the forward will read beside those of `mask`. It runs on the host, wherever
  /// the model is.
  Findings survey(const at::Tensor& mask) &&;
  void pack_by(const at::Tensor& mask) { batch_.emplace(mask); }
  void run(const Region& region) { run(region.steps); }
  /// Runs the body of a plan that can continue, and returns its output at the last positions.
  at::Tensor run_to_last(Continuation& continuation) &&;

 private:
  /// A value in either form, or in both.
  struct Slot {
    c10::IValue plain = {};
    at::Tensor packed = {};
    /// That of `plain` when both were alike.
    int64_t version = 0;
  };
  using Arguments = std::vector<c10::IValue>;

  at::Device device() const { return survey_ ? at::kCPU : forward_.instance->device; }
  void run(std::span<const Step> steps);
  at::Tensor get_packed(ValueId id, const Layout& layout);
  Arguments arguments_of(const Node& node, const PackedForm* form);
  void run_node(const Step& step);
  /// Each replaces the arguments by the results.
  void compute(const Node& node, Arguments& stack) const;
  void compute_packed(const Node& node, const PackedForm& form, Arguments& stack);
  /// Whether attention with this mask is causal, if the mask does nothing else.
  std::optional<bool> plain_mask(const Node& attention) const;
  bool try_look_up(const Node& node, Arguments& stack) const;
  void store(const Step& step, const Arguments& results);
  // hooked_call.cpp
  void run_hooked(const std::shared_ptr<const Region>& region);

  const Forward& forward_;
  Sizes sizes_;
  std::unordered_map<ValueId, Slot> slots_;
  std::optional<PackedBatch> batch_;
  std::optional<Survey> survey_;
  Continuation* continuation_ = nullptr;
  bool records_gradients_ = at::GradMode::is_enabled();
};

/// Runs `call` through the hooks of a module. `setting` is all else that its result depends on, and
/// nothing if that cannot be told.
Tensors run_through_hooks(const Instance& instance, size_t module, Tensors inputs,
                          const std::optional<std::string>& setting,
                          std::function<Tensors(const Tensors&)> call);

}  // namespace thaw::detail::exported
