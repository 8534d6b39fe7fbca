#include "hooks/operator_invocation.h"

#include <algorithm>

#include "compat/computed_ahead.h"

namespace thaw::detail {
namespace {

/// Calls visit(at::Tensor&) on each of the layer's inputs, and keeps what it leaves there.
template <class Visit>
void visit_inputs(const OperatorLayout& layout, Arguments& arguments, const Visit& visit) {
  for (const int place : layout.inputs) {
    if (arguments[place].isList()) {
      Tensors list = arguments[place].toTensorVector();
      std::ranges::for_each(list, visit);
      arguments[place] = list;
    } else {
      at::Tensor tensor = tensor_at(arguments, place);
      visit(tensor);
      arguments[place] = std::move(tensor);
    }
  }
}

class OperatorInvocation final : public Invocation {
 public:
  OperatorInvocation(LayerKey key, const OperatorLayout& layout, Arguments arguments,
                     RestOfChain rest)
      : key_(std::move(key)),
        layout_(layout),
        arguments_(std::move(arguments)),
        rest_(std::move(rest)) {}

  Tensors take_inputs() override {
    Tensors inputs;
    visit_inputs(layout_, arguments_,
                 [&](at::Tensor& place) { inputs.push_back(std::exchange(place, {})); });
    input_count_ = inputs.size();
    if (!key_.prepare) return inputs;
    at::Tensor prepared = inputs[0];
    auto dimension = -std::ssize(key_.padding);
    for (const auto& [before, after] : key_.padding) {
      inputs[0] = inputs[0].narrow(dimension, before, inputs[0].size(dimension) - before - after);
      ++dimension;
    }
    prepared_.emplace(inputs[0], std::move(prepared));
    return inputs;
  }

  OtherValues other_arguments() override { return {}; }  // They are the layer's options.
  std::any result_form() override { return results_.size(); }
  void assume_result_form(const std::any& form) override {
    results_ = Results(std::any_cast<size_t>(form));
  }

  Tensors run(const Tensors& inputs) override {
    check_count("takes", inputs.size(), input_count_);
    Arguments arguments = arguments_;
    auto next = inputs.begin();
    visit_inputs(layout_, arguments, [&](at::Tensor& place) {
      place = next == inputs.begin() ? prepared(*next) : *next;
      ++next;
    });
    Results results = rest_(std::move(arguments));
    if (!is_finished_) results_ = results;
    results.resize(std::min(results.size(), layout_.outputs));
    return results;
  }

  void finish(const Tensors& outputs) override {
    is_finished_ = true;
    prepared_.reset();
    if (results_.empty()) results_.resize(result_count());
    check_count("returns", outputs.size(), std::min(results_.size(), layout_.outputs));
    std::ranges::copy(outputs, results_.begin());
  }

  Results take_results() { return std::exchange(results_, {}); }

 private:
  at::Tensor prepared(const at::Tensor& input) {
    if (!key_.prepare) return input;
    const at::Tensor known = prepared_ ? prepared_->take_for(input) : at::Tensor();
    return known.defined() ? known : key_.prepare(input, layout_.weight_in(arguments_));
  }

  /// For a call that is skipped.
  size_t result_count() const {
    const auto states = [&](int place) {
      return arguments_[place].isList() ? arguments_[place].toListRef().size() : 1;
    };
    switch (layout_.op) {
      case Operator::embedding_bag:
        return 4;
      case Operator::recurrent:
        return 1 + states(1);
      case Operator::packed_recurrent:
        refuse_skip();
      case Operator::recurrent_cell:
        return states(1);
      default:
        return 1;
    }
  }

  LayerKey key_;
  const OperatorLayout& layout_;
  Arguments arguments_;
  RestOfChain rest_;
  size_t input_count_ = 0;
  std::optional<ComputedAhead> prepared_;  // The first input, as the operator was given it.
  Results results_;
  bool is_finished_ = false;
};

}  // namespace

const OperatorLayout* OperatorLayout::of(Operator op) {
  using enum Operator;
  // With a packed sequence the states are in the order of length, and the layer sorts them back.
  static const auto& layouts = *new std::vector<OperatorLayout>{
      {linear, {0}, 1, 2, 1},
      {bilinear, {0, 1}, 2, 3, 1},
      {convolution, {0}, 1, 2, 1},
      {transposed_convolution, {0}, 1, 2, 1},
      {embedding, {1}, 0, -1, 1},
      {embedding_bag, {1, 2, 6}, 0, -1, 1},
      {batch_norm, {0}, 1, 2, 1},
      {instance_norm, {0}, 1, 2, 1},
      {layer_norm, {0}, 2, 3, 1},
      {group_norm, {0}, 2, 3, 1},
      {prelu, {0}, 1, -1, 1},
      {recurrent, {0, 1}, 2, -1, 3},
      {packed_recurrent, {0}, 3, -1, 1},
      {recurrent_cell, {0, 1}, 2, -1, 2},
  };
  const auto found = std::ranges::find(layouts, op, &OperatorLayout::op);
  return found == layouts.end() ? nullptr : &*found;
}

at::Tensor OperatorLayout::weight_in(ArgumentsRef arguments) const {
  if (arguments[weight].isList()) return tensor_at(arguments[weight].toListRef(), 0);
  const at::Tensor own = tensor_at(arguments, weight);
  const bool has_statistics = op == Operator::batch_norm || op == Operator::instance_norm;
  return own.defined() || !has_statistics ? own : tensor_at(arguments, 3);
}

Results run_as_layer(const HookList& hooks, const LayerKey& key, const OperatorLayout& layout,
                     Arguments arguments, const RestOfChain& rest) {
  const auto invocation =
      std::make_shared<OperatorInvocation>(key, layout, std::move(arguments), rest);
  hooks.run(invocation);
  return invocation->take_results();
}

}  // namespace thaw::detail
