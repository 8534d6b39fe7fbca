#include "adapt/site.h"

#include <algorithm>
#include <utility>

#include "compat/tensor.h"
#include "core/messages.h"
#include "hooks/replay.h"

namespace thaw::detail::lora {
namespace {

/// The same values without the note. Autograd saves this in the weight's place, so no product in
/// backward is taken for a call of the layer.
at::Tensor without_note(const at::Tensor& weight) {
  return needs_gradient(weight) ? weight.clone() : weight.detach();
}

// linear(x, weight, bias), conv(x, weight, bias, stride, padding, dilation, groups), and
// embedding(weight, ids, padding_idx, scale_grad_by_freq, sparse)
constexpr size_t groups_place = 6, sparse_place = 4;
at::Tensor weight_of(Operator op, ArgumentsRef arguments) {
  return tensor_at(arguments, op == Operator::embedding ? 0 : 1);
}

class AdapterStage final : public InterceptorStage {
 public:
  Product wants_product(const at::Tensor& /*x*/, const at::Tensor& weight,
                        int64_t /*columns*/) const override {
    return is_adapted(weight) ? Product::alone : Product::unwanted;
  }

  bool wants(Operator op, ArgumentsRef arguments) const override {
    return (op == Operator::convolution || op == Operator::transposed_convolution ||
            op == Operator::embedding) &&
           is_adapted(weight_of(op, arguments));
  }

  Results run(Operator op, Arguments arguments, const RestOfChain& rest) const override {
    auto& site = static_cast<Site&>(*AdaptedWeight::of(weight_of(op, arguments)));
    return site.run(op, std::move(arguments), rest);
  }
};

}  // namespace

Site::Site(std::vector<const Update*> updates, const Switches& switches)
    : updates_(std::move(updates)), switches_(switches) {
  AdaptedWeight::set(layer().weight, this);
  set_intercepted(layer().weight, true);
}

Site::~Site() {
  AdaptedWeight::set(layer().weight, nullptr);
  set_intercepted(layer().weight, false);
}

const Update* Site::update_for(c10::function_ref<bool(const Update&)> fits) {
  set_intercepted(layer().weight, true);  // A set_data since the last call has undone it.
  const auto found = std::ranges::find_if(updates_, [&](auto* update) { return fits(*update); });
  if (found == updates_.end()) {
    if (switches_.must_merge) {
      fail("Lora", "the weight of ", quote(layer().path),
           " is also read outside that layer, as by ",
           "a tied head, so its update could never be merged. Leave it out of add_lora, or ",
           "if the layer is a class of your own, check the option own_layers.");
    }
    has_other_use_ = true;
    return nullptr;
  }
  // A block that is recomputed runs as it did the first time.
  const auto was_enabled = is_recording() || is_replaying()
                               ? HookRecording::remember<bool>(
                                     this, [&] { return std::make_shared<bool>(is_enabled()); })
                               : nullptr;
  return (was_enabled ? *was_enabled : is_enabled()) ? *found : nullptr;
}

at::Tensor Site::linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                        Product base) {
  std::optional<int64_t> first_row;
  const Update* update = update_for(
      [&](const Update& one) { return (first_row = one.first_row_of(weight)).has_value(); });
  return update != nullptr && first_row
             ? update->linear(x, without_note(weight), bias, *first_row, base)
             : base(x, without_note(weight), bias);
}

Results Site::run(Operator op, Arguments arguments, const RestOfChain& rest) {
  const at::Tensor weight = weight_of(op, arguments);
  const auto is_layers_call = [&](const Update& update) {
    return weight.is_same(update.layer.weight) && op != Operator::transposed_convolution &&
           update.layer.use ==
               (op == Operator::embedding ? WeightUse::embedding : WeightUse::convolution);
  };
  if (op == Operator::embedding) {
    const auto look_up = [&](const at::Tensor& table) {
      Arguments given = arguments;
      given[0] = table;
      if (table.is_view()) given[sparse_place] = false;  // A view takes no sparse gradient.
      return rest(std::move(given)).front();
    };
    const Update* update = update_for(is_layers_call);
    const at::Tensor table = without_note(weight);
    return {update != nullptr ? update->look_up(table, look_up) : look_up(table)};
  }

  const auto product_in = [&](std::optional<int64_t> groups) {
    return [&, groups](const at::Tensor& x, const at::Tensor& matrix, const at::Tensor& bias) {
      Arguments given = arguments;
      given[0] = x;
      given[1] = matrix;
      given[2] = bias.defined() ? c10::IValue(bias) : c10::IValue();
      if (groups) given[groups_place] = *groups;
      return rest(std::move(given)).front();
    };
  };
  const auto base = product_in(std::nullopt);
  const at::Tensor x = tensor_at(arguments, 0), bias = tensor_at(arguments, 2);
  if (op == Operator::linear) return {linear(x, weight, bias, base)};
  const Update* update = update_for(is_layers_call);
  return {update != nullptr ? update->convolve(x, without_note(weight), bias, base, product_in(1))
                            : base(x, without_note(weight), bias)};
}

std::shared_ptr<void> intercept_adapted(std::string_view caller) {
  static const auto* const stage = new AdapterStage;  // Outlives static handles.
  return intercept(caller, InterceptorStage::Place::adapters, *stage);
}

}  // namespace thaw::detail::lora
