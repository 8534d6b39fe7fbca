// A hook on a view gets the right gradient, until the view is changed in place: autograd then
// sends the gradient straight to the base. So the view and its base both go through one node,
//
//     later users of the view ──┐            ┌── the view's own node ──┐
//                               ├─ Junction ─┤                         ├── the base's own node
//     later users of the base ──┘            └─────────────────────────┘
//
// which takes the view's part out of the base's gradient if there has been such a change.
#include "compat/gradient.h"

#include <algorithm>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include "compat/tensor.h"

namespace thaw::detail {
namespace {

using torch::autograd::variable_list;

struct WatchedView : torch::CustomClassHolder {
  WatchedView(const at::Tensor& view, GradientEdit edit)
      : edit(std::move(edit)),
        base_is_shared(view._base().use_count() > 1),
        base(view._base()),
        view(view),
        version(view) {}

  /// Whether more than the change in place has used the base since.
  bool base_has_other_user() const {
    if (!base_is_shared) return false;
    int users = 0;
    for (const auto* node : *torch::autograd::get_current_graph_task_nodes_in_graph()) {
      users += std::ranges::any_of(node->next_edges(), [&](const auto& edge) {
        return edge.function.get() == junction && edge.input_nr == 0;
      });
    }
    return users > 1;
  }

  variable_list backward(const at::Tensor& of_base, const at::Tensor& of_view) const {
    if (!of_base.defined() || version.changes_since() == 0) {
      return {of_base, of_view.defined() ? edit(of_view, true) : of_view};
    }
    const at::Tensor rest = of_base.new_empty_strided(base.sizes(), base.strides()).copy_(of_base);
    const at::Tensor part = rest.as_strided(view.sizes(), view.strides(),
                                            view.storage_offset() - base.storage_offset());
    const at::Tensor total = of_view.defined() ? part + of_view : part.clone();
    const at::Tensor edited = edit(total, !base_has_other_user());
    if (edited.is_same(total) && total._version() == 0) return {of_base, of_view};
    part.zero_();
    return {rest, edited};
  }

  GradientEdit edit;
  bool base_is_shared;
  at::TensorGeometry base;
  at::TensorGeometry view;
  VersionMark version;
  const void* junction = nullptr;
};

/// Only its backward is used. The outputs have the shapes of the inputs and no memory.
struct Junction : torch::autograd::Function<Junction> {
  static variable_list forward(torch::autograd::AutogradContext* context, const at::Tensor& base,
                               const at::Tensor& view,
                               const c10::intrusive_ptr<WatchedView>& watched) {
    context->saved_data["watched"] = c10::IValue::make_capsule(watched);
    context->set_materialize_grads(false);
    const auto like = [](const at::Tensor& tensor) {
      return tensor.new_empty_strided(tensor.sizes(), std::vector<int64_t>(tensor.dim()));
    };
    return {like(base), like(view)};
  }

  static variable_list backward(torch::autograd::AutogradContext* context,
                                const variable_list& gradients) {
    variable_list result =
        c10::static_intrusive_pointer_cast<WatchedView>(context->saved_data["watched"].toCapsule())
            ->backward(gradients[0], gradients[1]);
    result.emplace_back();
    return result;
  }
};

bool can_be_rerouted(const at::Tensor& tensor) {
  return tensor.is_view() && tensor.grad_fn() && tensor._base().grad_fn() &&
         tensor._base().dtype() == tensor.dtype() && tensor.layout() == at::kStrided &&
         !is_expanded(tensor);
}

}  // namespace

void watch_gradient(const at::Tensor& tensor, GradientEdit edit) {
  if (!can_be_rerouted(tensor)) {
    tensor.register_hook([edit = std::move(edit)](const at::Tensor& gradient) {
      return gradient.defined() ? edit(gradient, true) : gradient;
    });
    return;
  }
  const auto watched = c10::make_intrusive<WatchedView>(tensor, std::move(edit));
  const at::Tensor base(tensor._base());
  const variable_list ends = Junction::apply(base, tensor, watched);
  watched->junction = ends[0].grad_fn().get();
  namespace graph = torch::autograd::impl;
  graph::set_gradient_edge(base, graph::gradient_edge(ends[0]));
  graph::set_gradient_edge(tensor, graph::gradient_edge(ends[1]));
}

}  // namespace thaw::detail
