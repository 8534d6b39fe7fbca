#include "text/inversion/table.h"

#include <algorithm>
#include <array>
#include <set>

#include <c10/core/InferenceMode.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <thaw/core/tree.h>

#include "compat/graph.h"
#include "compat/tensor.h"
#include "compat/tensor_note.h"
#include "core/identity.h"
#include "core/layer_kind.h"
#include "core/messages.h"
#include "core/paths.h"
#include "text/tokenizer/vocabulary_access.h"

namespace thaw::detail {
namespace {

struct DisplacedRows {
  at::Tensor rows;
};

/// The names of the parameters that `is_table` accepts, one for each tensor.
template <class Predicate>
std::vector<std::string> tables_where(const StateDict& parameters, const Predicate& is_table) {
  std::vector<std::string> names;
  for (const auto& entry : parameters) {
    const auto is_tied = [&](const std::string& name) {
      return ViewIdentity(parameters.at(name)) == ViewIdentity(entry.second);
    };
    if (last_segment(entry.first) == "weight" && is_table(parent_path(entry.first)) &&
        std::ranges::none_of(names, is_tied)) {
      names.push_back(entry.first);
    }
  }
  return names;
}

std::string find_table(std::string_view caller, const ModuleRef& encoder,
                       const StateDict& parameters, std::string_view path) {
  if (!path.empty()) {
    for (const std::string& name : {std::string(path), join_path(path, "weight")}) {
      if (parameters.contains(name)) return name;
    }
    fail(caller, "the encoder has no table ", quote(path), ".", suggest(path, parameters.names()));
  }
  static constexpr std::array<std::string_view, 4> usual_names = {
      "word_embeddings", "token_embedding", "embed_tokens", "wte"};
  std::vector<std::string> names = tables_where(parameters, [](std::string_view module) {
    return std::ranges::find(usual_names, last_segment(module)) != usual_names.end();
  });
  if (names.empty()) {
    names = tables_where(parameters, [&](std::string_view name) {
      return is_embedding(get_submodule(encoder, name));
    });
  }
  if (names.empty()) {
    fail(caller, "the encoder has no Embedding with a weight parameter. Name its table with the ",
         "option `table`. (A frozen TorchScript module has no parameters left.)");
  }
  if (names.size() > 1) {
    fail(caller, "the encoder has several tables: ", quote_list(names), ". Name the one of the ",
         "tokens with the option `table`.");
  }
  return names.front();
}

at::Tensor reorder_rows(const at::Tensor& tensor, const at::Tensor& order) {
  const at::Tensor index = order.to(tensor.device());
  const int64_t rows = tensor.size(0);
  at::Tensor result = tensor.index_select(0, index.clamp_max(rows - 1));
  return result.index_fill_(0, (index == rows).nonzero().flatten(), 0);
}

void replace_data(at::Tensor tensor, const at::Tensor& data) {
  tensor.set_data(data);
  if (tensor.is_inference()) return;
  tensor.mutable_grad().reset();
  count_change(tensor);
  // An old graph may keep the accumulator alive, and it expects gradients of the old shape.
  send_gradients(tensor, {});
}

}  // namespace

EmbeddingTable::EmbeddingTable(std::string_view caller, const ModuleRef& encoder,
                               std::string_view path) {
  const StateDict parameters = named_parameters(encoder);
  const std::string name = find_table(caller, encoder, parameters, path);
  const at::Tensor& table = parameters.at(name);
  if (table.dim() != 2 || table.numel() == 0 || !table.is_floating_point() || table.is_meta()) {
    fail(caller, quote(name), " is no table of floating-point values: it is ", table.toString(),
         table.sizes(), ".");
  }
  weights_.push_back(table);
  for (const auto& [other, tensor] : parameters) {
    if (ViewIdentity(tensor) != ViewIdentity(table)) continue;
    weights_.push_back(tensor);
    owners_.push_back(get_submodule(encoder, parent_path(other)));
    const at::Tensor* bias = parameters.find(join_path(parent_path(other), "bias"));
    if (bias != nullptr && bias->dim() == 1 && bias->size(0) == rows()) biases_.push_back(*bias);
  }
}

EmbeddingTable::Edit EmbeddingTable::prepare(const at::Tensor& order, int64_t first,
                                             const at::Tensor& values) const {
  const c10::InferenceMode like_the_table(weight().is_inference());
  const at::NoGradGuard no_grad;
  Edit edit{.weight = reorder_rows(weight(), order)};
  edit.weight.narrow(0, first, values.size(0)).copy_(values);
  for (const at::Tensor& bias : biases_) edit.biases.push_back(reorder_rows(bias, order));
  return edit;
}

at::Tensor EmbeddingTable::displaced_rows() const {
  const auto* note = note_on<DisplacedRows>(weight());
  return note != nullptr && note->rows.size(1) == width() ? note->rows : at::empty({0, width()});
}

void EmbeddingTable::commit(const Edit& edit, const at::Tensor& displaced_rows) const {
  set_note(weight(), DisplacedRows{displaced_rows});
  for (const at::Tensor& weight : weights_) replace_data(weight, edit.weight);
  for (size_t i = 0; i < biases_.size(); ++i) replace_data(biases_[i], edit.biases[i]);
  // clone() and pretty_print() go by the options.
  for (const ModuleRef& owner : owners_) {
    if (auto* embedding = dynamic_cast<torch::nn::EmbeddingImpl*>(owner.eager())) {
      embedding->options.num_embeddings(rows());
    } else if (auto* linear = dynamic_cast<torch::nn::LinearImpl*>(owner.eager())) {
      linear->options.out_features(rows());
    }
  }
}

std::vector<PlaceholderRows> select_placeholders(std::string_view caller,
                                                 const text::Vocabulary& tokenizer,
                                                 const EmbeddingTable& table,
                                                 const std::vector<std::string>& tokens) {
  std::set<std::string> unmatched(tokens.begin(), tokens.end());
  std::vector<std::string> known;
  std::vector<PlaceholderRows> selected;
  for (const auto& [token, count] : tokenizer.placeholders()) {
    known.push_back(token);
    if (!tokens.empty() && !unmatched.contains(token)) continue;
    const std::optional<int64_t> first = tokenizer.find(token);
    if (!first) fail(caller, "the tokenizer has lost the placeholder ", quote(token), ".");
    if (*first + count > table.rows()) {
      fail(caller, quote(token), " needs a table of ", *first + count, " rows, and this one has ",
           table.rows(), ". It was loaded into another encoder.");
    }
    for (const std::string& each : vector_tokens(token, count)) unmatched.erase(each);
    selected.push_back({.token = token, .first = *first, .count = count});
  }
  if (!unmatched.empty()) {
    fail(caller, quote(*unmatched.begin()), " is not a placeholder of the tokenizer.",
         suggest(*unmatched.begin(), known));
  }
  std::ranges::sort(selected, {}, &PlaceholderRows::first);
  return selected;
}

}  // namespace thaw::detail
