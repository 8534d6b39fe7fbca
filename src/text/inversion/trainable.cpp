// Training some rows of a table that the encoder reads as a whole.
//
// The rows become leaves that share the table's memory. The table stays a leaf too, but its
// accumulator is replaced by a node that picks those rows out of each gradient and passes them on.
// That needs nothing from the encoder, so it serves stock, tied and TorchScript modules alike.
// A cast, a move or a cleared flag undoes it, so it is checked whenever an operator reads the
// table.
#include "core/trainable.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/embedding.h>

#include <thaw/text/textual_inversion.h>
#include <thaw/train/state_ref.h>

#include "compat/graph.h"
#include "compat/op_watcher.h"
#include "core/messages.h"
#include "text/inversion/table.h"

namespace thaw::detail {
namespace {

/// Only its backward is used. The output has the table's shape and no memory.
struct PickTrainedRows : torch::autograd::Function<PickTrainedRows> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& vectors,
                            const at::Tensor& ids, int64_t table_rows) {
    context->saved_data["ids"] = ids;
    context->set_materialize_grads(false);
    return vectors.new_empty_strided({table_rows, vectors.size(1)}, {0, 0});
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const at::Tensor& whole = gradients[0];
    const at::Tensor ids = context->saved_data["ids"].toTensor();
    return {whole.defined() ? whole.index_select(0, ids).to_dense() : at::Tensor(), {}, {}};
  }
};

/// A parameter's name may hold no dot. Escaped as in a URL, different tokens stay different.
std::string parameter_name(std::string_view token) {
  std::string name;
  for (const char c : token) name += c == '.' ? "%2E" : c == '%' ? "%25" : std::string(1, c);
  return name;
}

}  // namespace

void check_not_training(std::string_view caller, const EmbeddingTable& table) {
  if (GradientRedirect::of(table.weight()) != nullptr) {
    fail(caller, "a TrainableTokens is using this table. Destroy it first, and unregister its ",
         "module() if a model holds it.");
  }
}

}  // namespace thaw::detail

namespace thaw::text {

class TrainableTokens::Route : public torch::nn::Module {
 public:
  Route(const detail::EmbeddingTable& table, const std::vector<detail::PlaceholderRows>& selected)
      : Module("TrainableTokens"), table_(table.weight()), selected_(selected) {
    const c10::InferenceMode with_autograd(false);
    for (const auto& rows : selected) {
      register_parameter(detail::parameter_name(rows.token), view_of(rows));
    }
    redirect_.emplace(table_, parameters());
    connect();

    // Spares each backward a gradient of the table's size. A GPU would wait for a sparse one.
    for (const ModuleRef& owner : table.owners()) {
      if (owner.eager() == nullptr || !table_.is_cpu()) continue;
      const auto embedding = std::dynamic_pointer_cast<torch::nn::EmbeddingImpl>(
          owner.eager()->weak_from_this().lock());
      if (embedding && !embedding->options.sparse() && !embedding->options.scale_grad_by_freq()) {
        embedding->options.sparse(true);
        made_sparse_.push_back(embedding);
      }
    }
  }

  ~Route() override {
    for (const auto& weak : made_sparse_) {
      if (const auto embedding = weak.lock()) embedding->options.sparse(false);
    }
    detail::send_gradients(table_, {});
  }

  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;

  /// The rows are the table's memory, and go where that goes.
  void to(at::Device /*device*/, at::ScalarType /*dtype*/, bool /*non_blocking*/) override {
    repair();
  }
  void to(at::ScalarType /*dtype*/, bool /*non_blocking*/) override { repair(); }
  void to(at::Device /*device*/, bool /*non_blocking*/) override { repair(); }

  void repair() {
    if (std::exchange(is_repairing_, true)) return;
    const auto done = c10::make_scope_exit([&] { is_repairing_ = false; });
    redirect_->renew();
    const auto rows = parameters();
    if (!table_.is_alias_of(rows.front())) {
      for (size_t i = 0; i < rows.size(); ++i) {
        rows[i].set_data(view_of(selected_[i]));
        at::Tensor& gradient = rows[i].mutable_grad();
        if (gradient.defined()) gradient = gradient.to(table_.device(), table_.scalar_type());
      }
    } else if (detail::sends_gradients(table_, picked_)) {
      return;
    }
    connect();
  }

 private:
  at::Tensor view_of(const detail::PlaceholderRows& rows) const {
    const c10::InferenceMode with_autograd(false);
    return table_.detach().narrow(0, rows.first, rows.count).detach();
  }

  void connect() {
    const c10::InferenceMode with_autograd(false);
    std::vector<at::Tensor> ids;
    ids.reserve(selected_.size());
    for (const auto& [_, first, count] : selected_) {
      ids.push_back(at::arange(first, first + count, table_.options().dtype(at::kLong)));
    }
    picked_ = detail::PickTrainedRows::apply(at::cat(parameters()), at::cat(ids), table_.size(0));
    detail::send_gradients(table_, picked_);
  }

  void before(const detail::Operation& operation) {
    const auto is_table = [&](const c10::IValue& input) {
      return input.isTensor() && input.toTensor().is_same(table_);
    };
    if (redirect_ && picked_.defined() && std::ranges::any_of(operation.inputs, is_table)) repair();
  }

  at::Tensor table_;
  std::vector<detail::PlaceholderRows> selected_;
  std::optional<detail::GradientRedirect> redirect_;
  at::Tensor picked_;
  std::vector<std::weak_ptr<torch::nn::EmbeddingImpl>> made_sparse_;
  bool is_repairing_ = false;
  detail::OpWatcher watcher_{std::bind_front(&Route::before, this)};
};

TrainableTokens::TrainableTokens(const Vocabulary& tokenizer, const ModuleRef& encoder,
                                 const PlaceholderSelection& selection) {
  constexpr std::string_view caller = "text::TrainableTokens";
  const detail::EmbeddingTable table(caller, encoder, selection.table);
  detail::check_not_training(caller, table);
  if (table.weight().is_inference()) {
    detail::fail(caller, "the table was made in inference mode, so it cannot be trained.");
  }
  const auto selected = detail::select_placeholders(caller, tokenizer, table, selection.tokens);
  if (selected.empty()) {
    detail::fail(caller, "the tokenizer has no placeholder. Make one with add_placeholder.");
  }
  route_ = std::make_shared<Route>(table, selected);
}

TrainableTokens::TrainableTokens(TrainableTokens&&) noexcept = default;
TrainableTokens& TrainableTokens::operator=(TrainableTokens&&) noexcept = default;
TrainableTokens::~TrainableTokens() = default;

std::vector<at::Tensor> TrainableTokens::parameters() const {
  if (!route_) return {};
  route_->repair();
  return route_->parameters();
}

std::shared_ptr<torch::nn::Module> TrainableTokens::module() const { return route_; }

StateDict TrainableTokens::state_dict() const {
  if (route_) route_->repair();
  return StateRef(&route_).state()->state_dict();
}

Stateful::Commit TrainableTokens::prepare_load(const StateDict& saved) {
  if (route_) route_->repair();
  return StateRef(&route_).state()->prepare_load(saved);
}

}  // namespace thaw::text
