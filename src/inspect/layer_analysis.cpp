#include <map>
#include <utility>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/rnn.h>
#include <torch/nn/modules/transformercoder.h>

#include <thaw/analysis/cka.h>
#include <thaw/core/tree.h>
#include <thaw/inspect/layer_analysis.h>
#include <thaw/probe/probe.h>

#include "analysis/ridge.h"
#include "core/messages.h"
#include "core/selection.h"
#include "inspect/dry_run.h"
#include "inspect/feature_dims.h"

namespace thaw {
namespace {

using detail::fail;

/// libtorch's own sequence layers, which return [length, batch, features].
bool is_sequence_first(const ModuleRef& module) {
  using namespace torch::nn;
  Module* layer = module.eager();
  if (layer == nullptr) return false;
  const auto is_such_rnn = [](const auto* rnn) {
    return rnn != nullptr && !rnn->options.batch_first();
  };
  return layer->as<TransformerEncoderLayerImpl>() || layer->as<TransformerDecoderLayerImpl>() ||
         layer->as<TransformerEncoderImpl>() || layer->as<TransformerDecoderImpl>() ||
         layer->as<MultiheadAttentionImpl>() || is_such_rnn(layer->as<LSTMImpl>()) ||
         is_such_rnn(layer->as<GRUImpl>()) || is_such_rnn(layer->as<RNNImpl>());
}

/// `output` has the batch first. Where nothing shows the features, they are last of three
/// dimensions and second of more.
at::Tensor average_positions(std::string_view caller, const at::Tensor& output,
                             std::optional<int64_t> feature_dim, const at::Tensor& mask) {
  if (output.dim() <= 2) return output;
  const at::Tensor values = output.to(at::promote_types(output.scalar_type(), at::kFloat))
                                .movedim(feature_dim.value_or(output.dim() == 3 ? 2 : 1), -1)
                                .flatten(1, -2);
  if (!mask.defined() || output.dim() > 3) return values.mean(1);
  if (mask.sizes() != values.sizes().slice(0, 2)) {
    fail(caller, "the mask has shape ", mask.sizes(), " and the output ", output.sizes(), ".");
  }
  const at::Tensor real = mask.to(output.device(), at::kBool).unsqueeze(2);
  return values.where(real, 0).sum(1).div(real.sum(1).clamp_min(1));
}

/// Says in which layer a step failed, and with the caller that the user knows.
void in_layer(std::string_view caller, const std::string& name, const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    fail(caller, "in ", detail::quote(name), ", ", error.cause());
  }
}

}  // namespace

namespace detail {

/// One layer's linear probe: it learns until the first batch is scored.
class LayerProbe {
 public:
  void fit(const at::Tensor& features, const at::Tensor& labels) { sums_.add(features, labels); }

  void score(const at::Tensor& features, const at::Tensor& labels,
             const LinearProbeOptions& options) {
    if (sums_.count() > 0) readout_ = std::exchange(sums_, {}).fit(options);
    if (!readout_ || !labels.defined()) return;
    if (!features.isfinite().all().item<bool>()) {
      fail("LinearProbe", "the features hold a NaN or an infinity.");
    }
    correct_ += readout_->classify(features).eq(labels.to(features.device())).sum().item<int64_t>();
    scored_ += labels.size(0);
  }

  std::optional<double> accuracy() const {
    if (scored_ == 0) return std::nullopt;
    return static_cast<double>(correct_) / static_cast<double>(scored_);
  }

 private:
  LinearProbe sums_;
  std::optional<LinearReadout> readout_;
  int64_t correct_ = 0;
  int64_t scored_ = 0;
};

struct AnalysedLayer {
  int64_t features = 0;
  LayerProbe probe;
  LayerProbe reference_probe;
  LinearCka cka;
};

}  // namespace detail

struct LayerAnalysis::State {
  enum class Phase { none, fit, score };

  StoredModuleRef model;
  LayerAnalysisOptions options;
  std::vector<std::string> names;
  std::vector<detail::AnalysedLayer> layers;
  Phase phase = Phase::none;
  bool phase_has_reference = false;

  void check(std::string_view caller, Phase next, const LayerBatch& batch) const {
    const at::Tensor& labels = batch.labels;
    const bool has_reference = batch.reference_forward != nullptr;
    model.check_alive(caller);
    if (options.reference) options.reference->check_alive(caller);
    if (next < phase) fail(caller, "scoring has begun, so the probes are already solved.");
    if (!batch.forward) fail(caller, "the batch has no forward.");
    if (has_reference && !options.reference) {
      fail(caller, "the batch has a reference_forward, but the analysis has no reference model.");
    }
    if (next == phase && has_reference != phase_has_reference) {
      fail(caller, "give a reference_forward with every batch of a phase, or with none.");
    }
    if (labels.defined() &&
        (labels.dim() != 1 || !at::isIntegralType(labels.scalar_type(), true))) {
      fail(caller, "the labels are ", labels.scalar_type(), " of shape ", labels.sizes(),
           ", not one class number for each example.");
    }
    if (next == Phase::fit && !labels.defined()) fail(caller, "the batch has no labels.");
    if (next == Phase::score && !has_reference && (!labels.defined() || phase == Phase::none)) {
      fail(caller, "there is nothing to score: an accuracy needs fit() and labels, and the CKA a ",
           "reference_forward.");
    }
  }

  /// [examples, features] for each layer of `source`.
  Tensors capture(std::string_view caller, const ModuleRef& source,
                  const std::function<void()>& forward, const LayerBatch& batch) const {
    const detail::FeatureDims dims;
    const auto pool = [&](const at::Tensor& output, bool sequence_first) {
      if (options.pool) return options.pool(output);
      if (sequence_first && output.dim() == 3) {
        return average_positions(caller, output.transpose(0, 1), 2, batch.mask);
      }
      return average_positions(caller, output, dims.of(output), batch.mask);
    };
    std::map<bool, std::vector<std::string>> by_order;
    std::map<std::string, bool> order_of;
    for (const auto& [name, module] : named_modules(source))
      order_of[name] = is_sequence_first(module);
    for (const auto& name : names) by_order[order_of[name]].push_back(name);
    std::map<bool, Probe> probes;
    std::function<void()> run = forward;
    for (const auto& [order, layers] : by_order) {
      const auto reduce = [&pool, order = order](const at::Tensor& output) {
        return pool(output, order);
      };
      Probe& added = probes.emplace(order, probe(source, layers, {.reduce = reduce})).first->second;
      run = [&added, run] { added.run(run); };
    }
    detail::dry_run(source, run);
    Tensors features;
    for (const std::string& name : names) {
      const at::Tensor& pooled = features.emplace_back(probes.at(order_of[name])[name]);
      if (pooled.dim() != 2 || (batch.labels.defined() && pooled.size(0) != batch.labels.size(0))) {
        fail(caller, detail::quote(name), " pools to shape ", pooled.sizes(),
             ", not [examples, features] with one row for each label.");
      }
    }
    return features;
  }

  void add(std::string_view caller, Phase next, const LayerBatch& batch) {
    check(caller, next, batch);
    const bool has_reference = batch.reference_forward != nullptr;
    const Tensors ours = capture(caller, model, batch.forward, batch);
    const Tensors theirs = has_reference
                               ? capture(caller, *options.reference, batch.reference_forward, batch)
                               : Tensors();
    std::vector<detail::AnalysedLayer> updated =
        layers;  // Shares the sums, which are never edited.
    for (size_t i = 0; i < updated.size(); ++i) {
      detail::AnalysedLayer& layer = updated[i];
      layer.features = ours[i].size(1);
      in_layer(caller, names[i], [&] {
        if (next == Phase::fit) {
          layer.probe.fit(ours[i], batch.labels);
          if (has_reference) layer.reference_probe.fit(theirs[i], batch.labels);
          return;
        }
        layer.probe.score(ours[i], batch.labels, options.probe);
        if (!has_reference) return;
        layer.reference_probe.score(theirs[i], batch.labels, options.probe);
        layer.cka.add(ours[i], theirs[i]);
      });
    }
    layers = std::move(updated);
    phase = next;
    phase_has_reference = has_reference;
  }
};

LayerAnalysis::LayerAnalysis(const StoredModuleRef& model, const Selector& layers,
                             LayerAnalysisOptions options) {
  constexpr std::string_view caller = "LayerAnalysis";
  detail::check_ridge_options(caller, options.probe);
  std::vector<std::string> names;
  for (const auto& [name, _] : detail::select_modules(caller, model, layers)) names.push_back(name);
  // A layer that is missing or out of reach is reported now, not after the first forward.
  probe(model, names).remove();
  if (options.reference) probe(*options.reference, names).remove();
  state_ = std::make_unique<State>(
      State{model, std::move(options), names, std::vector<detail::AnalysedLayer>(names.size())});
}

LayerAnalysis::~LayerAnalysis() = default;
LayerAnalysis::LayerAnalysis(LayerAnalysis&&) noexcept = default;
LayerAnalysis& LayerAnalysis::operator=(LayerAnalysis&&) noexcept = default;

void LayerAnalysis::fit(const LayerBatch& batch) {
  state_->add("LayerAnalysis::fit", State::Phase::fit, batch);
}

void LayerAnalysis::score(const LayerBatch& batch) {
  state_->add("LayerAnalysis::score", State::Phase::score, batch);
}

std::vector<LayerResult> LayerAnalysis::results() const {
  std::vector<LayerResult> results;
  for (size_t i = 0; i < state_->layers.size(); ++i) {
    const detail::AnalysedLayer& layer = state_->layers[i];
    results.push_back(
        {.name = state_->names[i],
         .features = layer.features,
         .accuracy = layer.probe.accuracy(),
         .reference_accuracy = layer.reference_probe.accuracy(),
         .cka = layer.cka.count() >= 4 ? std::optional(layer.cka.value()) : std::nullopt});
  }
  return results;
}

}  // namespace thaw
