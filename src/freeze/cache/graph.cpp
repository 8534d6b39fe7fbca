#include "freeze/cache/graph.h"

#include <algorithm>
#include <set>

#include <ATen/core/grad_mode.h>

#include "core/digest.h"
#include "hooks/replay.h"

namespace thaw::detail {

StageGraph::StageGraph(std::string_view caller, std::shared_ptr<CacheState> state, Batch batch)
    : caller_(caller),
      state_(std::move(state)),
      batch_(std::move(batch)),
      untrimmed_(batch_.untrimmed()),
      has_missed_(batch_.size()) {}

size_t StageGraph::add(StageCall call) {
  const StagePlan& plan = *call.plan;
  const Batch& rows = rows_of(call);
  std::vector<Digest> digests(rows.size(), Digest().add(plan.setting).add(plan.reads_digest));
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const auto& [values, source, on_host] = call.inputs[i];
    const TensorLayout& layout = plan.layout.inputs[i];
    std::map<int64_t, uint64_t> shared_by_length;
    for (int64_t row = 0; row < rows.size() && layout.is_defined; ++row) {
      Digest& digest = digests[row].add(i).add(layout.batch_dim.value_or(-1));
      if (source) {
        digest.add(place_of(*source)).add(nodes_[source->call].keys[row]);
        continue;
      }
      const int64_t length = layout.length_dims.empty() ? 0 : rows.lengths[row];
      const auto [known, is_new] = shared_by_length.try_emplace(length);
      if (is_new || layout.batch_dim) {
        known->second = Digest().add_values(layout.row(on_host, row, length)).value();
      }
      digest.add(known->second);
    }
  }
  const size_t outputs = plan.layout.outputs.size();
  Node node{.call = std::move(call),
            .pieces = std::vector(outputs, Tensors(rows.size())),
            .is_kept = std::vector<bool>(outputs)};
  for (const Digest& digest : digests) node.keys.push_back(digest.value());
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

bool StageGraph::can_link(OutputRef source, const TensorLayout& input, bool trims) const {
  const StageCall& producer = nodes_[source.call].call;
  const TensorLayout& output = producer.plan->layout.outputs[source.output];
  const auto cut_dims = [&](const TensorLayout& layout, bool is_cut) {
    return is_cut && batch_.has_padding()
               ? std::set(layout.length_dims.begin(), layout.length_dims.end())
               : std::set<int64_t>();
  };
  return (output.batch_dim == input.batch_dim || batch_.size() == 1) &&
         cut_dims(output, producer.trims) == cut_dims(input, trims);
}

uint64_t StageGraph::place_of(OutputRef output) const {
  return Digest().add(nodes_[output.call].call.place).add(output.output).value();
}

std::map<size_t, std::vector<int64_t>> StageGraph::look_up(OutputRef output) {
  std::map<size_t, std::set<int64_t>> missing;
  const auto need = [&](OutputRef wanted, int64_t row) {
    Node& node = nodes_[wanted.call];
    at::Tensor& piece = node.pieces[wanted.output][row];
    if (!piece.defined()) {
      piece = state_->store.find(batch_.ids[row], place_of(wanted), node.keys[row]);
    }
    if (!piece.defined()) missing[wanted.call].insert(row);
  };
  for (int64_t row = 0; row < batch_.size(); ++row) need(output, row);
  std::map<size_t, std::vector<int64_t>> work;
  // Each call comes after its sources, so this walk down meets all that it adds.
  for (auto entry = missing.end(); entry != missing.begin();) {
    const auto& [index, rows] = *--entry;
    work[index].assign(rows.begin(), rows.end());
    for (const auto& input : nodes_[index].call.inputs) {
      if (!input.source) continue;
      for (const int64_t row : rows) need(*input.source, row);
    }
  }
  return work;
}

void StageGraph::provide(OutputRef output) {
  for (const auto& [index, rows] : look_up(output)) {
    Node& node = nodes_[index];
    if (compute_missing(node, rows)) continue;
    // Nothing that came of it can be trusted, so this batch starts over with nothing kept.
    node.mixes = has_mixed_ = true;
    state_->give_up(state_->stages.at(node.call.stage), mixes_its_rows);
    state_->store.clear();
    for (Node& each : nodes_) std::ranges::fill(each.pieces, Tensors(batch_.size()));
    return provide(output);
  }
}

bool StageGraph::compute_missing(Node& node, Rows rows) {
  const at::NoGradGuard no_grad;
  const AutocastStateScope autocast(node.call.autocast);
  const std::vector<Tensors> together = compute(node, rows);
  const auto is_on_cpu = [](const at::Tensor& piece) { return !piece.defined() || piece.is_cpu(); };
  const bool takes_each_alone = rows.size() > 1 && !node.mixes &&
                                !state_->store.options().batch_misses &&
                                std::ranges::all_of(together.front(), is_on_cpu);
  for (size_t place = 0; place < rows.size(); ++place) {
    Tensors pieces = together[place];
    if (takes_each_alone) {
      pieces = compute(node, rows.subspan(place, 1)).front();
      Tensors inputs;
      for (const auto& input : node.call.inputs) inputs.push_back(input.values);
      const Closeness is_close(inputs, pieces);
      for (size_t i = 0; i < pieces.size(); ++i) {
        if (pieces[i].defined() && !is_close(pieces[i], together[place][i])) return false;
      }
    }
    has_missed_[rows[place]] = true;
    for (size_t i = 0; i < pieces.size(); ++i) node.pieces[i][rows[place]] = pieces[i];
  }
  return true;
}

std::vector<Tensors> StageGraph::compute(const Node& node, Rows rows) {
  const StageCall& call = node.call;
  const StageLayout& layout = call.plan->layout;
  const Batch& batch = rows_of(call);
  const int64_t length = batch.longest(rows);
  Tensors inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const auto& [values, source, on_host] = call.inputs[i];
    if (!source) {
      // From the host, a mask is known there for the stage to pack by.
      const bool is_integral = values.defined() && c10::isIntegralType(values.scalar_type(), true);
      inputs.push_back(layout.inputs[i].take(is_integral ? on_host : values, batch, rows));
      continue;
    }
    Tensors pieces;
    for (const int64_t row : rows) {
      pieces.push_back(nodes_[source->call].pieces[source->output][row]);
    }
    inputs.push_back(layout.inputs[i].join(pieces, length));
  }
  Tensors outputs;
  without_hooks([&] { outputs = call.run(inputs); });
  if (!layout.describes(outputs, std::ssize(rows), length)) {
    fail(caller_, "the shapes that ", quote(state_->stages.at(call.stage).name),
         " returns depend on the values of its input. End the stages before it.");
  }
  std::vector<Tensors> pieces(rows.size(), Tensors(outputs.size()));
  for (int64_t place = 0; place < std::ssize(rows); ++place) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!layout.outputs[i].is_defined) continue;
      pieces[place][i] = layout.outputs[i].row(outputs[i], place, batch.lengths[rows[place]]);
    }
  }
  return pieces;
}

void StageGraph::keep(OutputRef output) {
  provide(output);
  nodes_[output.call].is_kept[output.output] = true;
}

at::Tensor StageGraph::join(OutputRef output, const at::Tensor& background) {
  provide(output);
  const at::NoGradGuard no_grad;
  const Node& node = nodes_[output.call];
  return node.call.plan->layout.outputs[output.output].join(node.pieces[output.output],
                                                            batch_.padded_length, background);
}

std::optional<int64_t> StageGraph::commit() {
  std::optional<int64_t> changed;
  for (int64_t row = 0; row < batch_.size(); ++row) {
    state_->store.count(!has_missed_[row]);
    if (!has_missed_[row] || has_mixed_) continue;
    std::vector<Piece> pieces;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const Node& node = nodes_[index];
      for (size_t output = 0; output < node.pieces.size(); ++output) {
        if (!node.is_kept[output]) continue;
        pieces.push_back({place_of({index, output}), node.keys[row], node.pieces[output][row]});
      }
    }
    if (state_->store.offer(batch_.ids[row], pieces)) changed = batch_.ids[row];
  }
  return changed;
}

}  // namespace thaw::detail
