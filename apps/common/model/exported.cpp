// A model of any architecture, from the folder of thaw-export.
#include <algorithm>
#include <set>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/full.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include <thaw/core/device.h>
#include <thaw/core/tree.h>
#include <thaw/exported/copy.h>
#include <thaw/exported/model.h>
#include <thaw/formats/safetensors.h>
#include <thaw/softmax/cross_entropy.h>
#include <thaw/text/tokenizer.h>
#include <thaw/weights/load.h>

#include "core/digest.h"
#include "core/files.h"
#include "core/messages.h"
#include "model/export_folder.h"
#include "model/kinds.h"

namespace finetune::exported {

namespace {

using Graph = thaw::ExportedModelImpl;

std::shared_ptr<Graph> load_graph(const std::filesystem::path& folder) {
  return thaw::load_exported(folder, {.padding_mask = "attention_mask"}).ptr();
}

bool takes_types(const Graph& graph) {
  return std::ranges::count(graph.input_names(), "token_type_ids") > 0;
}

thaw::StateDict inputs_of(const Graph& graph, const Tokens& tokens) {
  thaw::StateDict inputs{{"input_ids", tokens.ids}, {"attention_mask", tokens.mask}};
  if (takes_types(graph)) inputs.insert("token_type_ids", tokens.types);
  return inputs;
}

at::Tensor logits_of(Graph& graph, const Tokens& tokens) {
  return graph.forward(inputs_of(graph, tokens), {"logits"}).at("logits");
}

/// The longest row that runs, up to `wanted`. No config says that: some models keep their first
/// positions for the padding, and an export may have a limit of its own.
int64_t longest_row(Graph& graph, int64_t wanted, int64_t token) {
  const at::NoGradGuard no_gradients;
  graph.eval();
  const auto run = [&](int64_t length) {
    const auto ids = at::full({1, length}, token, at::kLong);
    logits_of(graph, {ids, at::ones_like(ids), at::zeros_like(ids)});
  };
  int64_t fits = 3;
  run(fits);  // What fails here is not for its length.
  for (int64_t length = wanted; length > fits; length = (fits + wanted + 1) / 2) {
    try {
      run(length);
      fits = length;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception&) {
      wanted = length - 1;
    }
  }
  return fits;
}

std::string joined(const std::string& first, const std::vector<std::string>& others) {
  std::string all = first;
  for (const auto& name : others) all += ", " + name;
  return all;
}

/// The largest module that holds `parameter` and not `layer`.
std::string module_apart(const std::string& parameter, const std::string& layer) {
  size_t end = parameter.find('.');
  while (end < parameter.rfind('.') && layer.starts_with(parameter.substr(0, end + 1))) {
    end = parameter.find('.', end + 1);
  }
  return parameter.substr(0, end);
}

class GraphModel final : public Model {
 public:
  GraphModel(const std::filesystem::path& folder, Purpose purpose)
      : folder_(folder, purpose.task), purpose_(std::move(purpose)), graph_(load_graph(folder)) {
    if (!purpose_.pair_column.empty() && folder_.number("type_vocab_size") > 1 &&
        !takes_types(*graph_) &&
        !Row(thaw::text::load_tokenizer(folder)->encode_pair("a", "b")).types.empty()) {
      thaw::detail::fail("finetune", folder, " was exported without token types, by which this ",
                         "model tells the texts of a pair apart. Export it again.");
    }
  }

  /// Gives the head a row for each label: the trained one if it has them all, and otherwise zeros.
  void fit_head() {
    const auto rows = folder_.trained_rows(purpose_);
    const auto head = thaw::select_parameters(graph_, folder_.head);
    has_trained_head_ = head.at(folder_.head + ".weight").size(0) == std::ssize(rows);
    for (const auto& [_, parameter] : head) {
      auto shape = parameter.sizes().vec();
      shape.at(0) = std::ssize(purpose_.labels);
      const at::Tensor values = parameter.detach();
      parameter.set_data(has_trained_head_
                             ? values.index_select(0, at::tensor(rows).to(values.device()))
                             : values.new_zeros(shape));
    }
  }

  torch::nn::Module& module() const override { return *graph_; }

  at::Tensor logits(const Tokens& tokens) const override { return logits_of(*graph_, tokens); }

  // The graph's own loss has the size of the export's head built in, so only a language model's
  // will do. That one shifts its labels, and never holds all the logits.
  at::Tensor loss(const Tokens& tokens, const at::Tensor& targets) const override {
    switch (purpose_.task) {
      case TaskKind::regress:
        return at::mse_loss(logits(tokens).to(at::kFloat), targets);
      case TaskKind::multi_label:
        return at::binary_cross_entropy_with_logits(logits(tokens).to(at::kFloat), targets);
      case TaskKind::causal_lm: {
        thaw::StateDict inputs = inputs_of(*graph_, tokens);
        inputs.insert("labels", targets);
        return graph_->forward(inputs, {"loss"}).at("loss");
      }
      default:
        return thaw::cross_entropy(logits(tokens), targets);
    }
  }

  bool has_trained_head() const override { return has_trained_head_; }
  bool has_exact_rows() const override { return false; }

  // The config stands for the graph, whose file need not be the same after a second export.
  uint64_t checksum() const override {
    thaw::detail::Digest digest;
    for (const auto& [name, tensor] : thaw::state_dict(graph_)) digest.add(name).add_values(tensor);
    return digest.add(folder_.config.dump()).value();
  }

  std::vector<std::string> new_modules() const override {
    std::set<std::string> modules;
    for (const auto& name : folder_.new_weights) {
      modules.insert(module_apart(name, folder_.layers.front()));
    }
    if (purpose_.task != TaskKind::causal_lm) {
      modules.insert(module_apart(folder_.head + ".weight", folder_.layers.front()));
    }
    return {modules.begin(), modules.end()};
  }

  void save(const std::filesystem::path& folder) const override {
    thaw::StateDict weights = thaw::state_dict(graph_);
    thaw::copy_exported(folder_.graph, folder / ExportFolder::graph_name, weights);
    // transformers expects a tied weight under its first name alone.
    std::set<const void*> seen;
    for (const auto& [name, parameter] : thaw::named_parameters(graph_)) {
      if (!seen.insert(parameter.const_data_ptr()).second) weights.erase(name);
    }
    thaw::write_safetensors(folder / "model.safetensors", weights);
    folder_.write(folder, purpose_);
  }
  int saved_copies() const override { return 2; }

 private:
  ExportFolder folder_;
  Purpose purpose_;
  std::shared_ptr<Graph> graph_;
  bool has_trained_head_ = true;
};

}  // namespace

bool is_in(const std::filesystem::path& folder) {
  return thaw::detail::is_listed(folder / ExportFolder::description_name);
}

Anatomy describe(const Base& base, TaskKind task, int64_t max_length) {
  const ExportFolder folder(base.folder, task);
  if (base.scratch_seed) {
    thaw::detail::fail("finetune", "--from-scratch: an export does not say how its architecture ",
                       "draws new weights. Save a new model in transformers, export that, and ",
                       "train it with --schedule none.");
  }
  const auto tokenizer = thaw::text::load_tokenizer(base.folder);
  // On a GPU, a position beyond its table would end the process.
  const thaw::DeviceScope on_cpu(at::kCPU);
  const auto graph = load_graph(base.folder);
  const int64_t positions =
      folder.number("max_position_embeddings").value_or(folder.number("n_positions").value_or(512));
  Anatomy anatomy{.layers = joined(folder.below_layers.front(), folder.layers),
                  .beside_embeddings = {folder.below_layers.begin() + 1, folder.below_layers.end()},
                  .head = folder.head,
                  .depth = std::ssize(folder.layers),
                  .width = thaw::get_parameter(graph, folder.head + ".weight").size(-1),
                  .max_length = longest_row(*graph, std::min(max_length, positions),
                                            tokenizer->end_id().value_or(0)),
                  .pad_id = folder.number("pad_token_id"),
                  .head_has_bias = thaw::named_parameters(graph).contains(folder.head + ".bias")};
  const auto body =
      thaw::select_parameters(graph, joined(anatomy.layers, anatomy.beside_embeddings));
  std::ranges::copy_if(folder.new_weights, std::back_inserter(anatomy.new_in_layers),
                       [&](const std::string& name) { return body.contains(name); });
  return anatomy;
}

std::unique_ptr<Model> load(const Base& base, const Purpose& purpose) {
  auto model = std::make_unique<GraphModel>(base.folder, purpose);
  if (purpose.task != TaskKind::causal_lm) model->fit_head();
  return model;
}

std::optional<Purpose> purpose_of(const std::filesystem::path& folder) {
  return ExportFolder(folder).purpose();
}

std::unique_ptr<Model> load_trained(const std::filesystem::path& folder, const Purpose& purpose) {
  return std::make_unique<GraphModel>(folder, purpose);
}

}  // namespace finetune::exported
