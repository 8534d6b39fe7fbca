#include "exported/plan.h"

#include <algorithm>
#include <set>

#include "core/messages.h"
#include "exported/flow.h"
#include "exported/fusions.h"
#include "exported/head_loss.h"
#include "exported/regions.h"

namespace thaw::detail::exported {
namespace {

/// Which values cannot be computed from the inputs that are given.
std::vector<bool> missing_values(const Program& program, const std::vector<bool>& is_given) {
  const Graph& graph = program.graph;
  std::vector<bool> missing(graph.values.size());
  std::set<size_t> known;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    missing[program.inputs[i].value] = !is_given[i];
    for (const Expression& size : graph.values[program.inputs[i].value].shape) {
      if (is_given[i]) size.collect_symbols(known);
    }
  }
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    std::set<size_t> used;
    graph.values[id].size.collect_symbols(used);
    if (!std::ranges::includes(known, used)) missing[id] = true;
  }
  mark_dependents(graph, missing);
  return missing;
}

[[noreturn]] void refuse_missing(const Program& program, const Request& request,
                                 const Output& output) {
  std::vector<std::string> needed, absent;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (request.is_given[i]) continue;
    std::vector<bool> all_others(program.inputs.size(), true);
    all_others[i] = false;
    absent.push_back(program.inputs[i].name);
    if (missing_values(program, all_others)[output.source.value.value()]) {
      needed.push_back(absent.back());
    }
  }
  fail(running, "the output ", quote(output.name), " needs ",
       quote_list(needed.empty() ? absent : needed),
       " among the inputs. Give that, or name the outputs that you want.");
}

/// The nodes that the outputs need, those with an effect, and those that a hook waits for.
Graph needed_graph(const Program& program, const Request& request,
                   const std::vector<bool>& is_watched_call) {
  const auto missing = missing_values(program, request.is_given);
  Graph graph = program.graph;
  graph.outputs.clear();
  for (const size_t index : request.outputs) {
    const auto id = program.outputs[index].source.value;
    if (id && missing[*id]) refuse_missing(program, request, program.outputs[index]);
    if (id) graph.outputs.push_back(*id);
  }
  std::vector<bool> is_under_watch = is_watched_call;
  for (size_t call = 1; call < program.calls.size(); ++call) {
    if (is_under_watch[program.calls[call].parent]) is_under_watch[call] = true;
  }
  const Aliases aliases(graph);
  const auto is_wanted = [&](size_t index) {
    const Node& node = graph.nodes[index];
    // Without the draws that Python makes, later ones would be other numbers.
    const bool has_effect =
        node.results.empty() || (node.draws() && !request.fast) ||
        std::ranges::any_of(node.writes(), [&](ValueId id) { return aliases.is_outside(id); });
    return (has_effect || is_under_watch[node.call]) &&
           std::ranges::none_of(node.reads(), [&](ValueId id) { return missing[id]; });
  };
  keep_nodes(graph, needed_nodes(graph, graph.outputs, is_wanted));
  return graph;
}

/// A table or a head may have other rows, unless a later node has their number built in.
std::vector<bool> find_growing_weights(const Program& program, const Graph& graph) {
  std::vector<bool> is_pinned(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_free =
        std::ranges::none_of(node->results, [&](ValueId id) { return is_pinned[id]; });
    const auto keeps_columns = [&] {
      const auto &from = graph.values[node->operands[0].value.value()].shape,
                 &to = graph.values[node->results[0]].shape;
      return node->is({"to", "contiguous"}) ||
             (node->is({"index"}) && node->operands[1].items.size() < from.size()) ||
             (node->is({"select", "slice"}) && !to.empty() && node->operands[1].number() >= 0 &&
              node->operands[1].number() < std::ssize(from) - 1);
    };
    Node rest = *node;
    if (node->kind == Node::Kind::head_loss || (node->is({"linear"}) && is_free)) {
      rest.operands[head_loss::weight] = rest.operands[head_loss::bias] = {};
    } else if (node->is({"embedding"}) ||
               (node->is({"to", "contiguous", "index", "select", "slice"}) && is_free &&
                keeps_columns())) {
      rest.operands[0] = {};
    }
    for (const ValueId id : rest.reads()) is_pinned[id] = true;
  }
  std::vector<bool> may_grow;
  may_grow.reserve(program.weights.size());
  for (const Weight& weight : program.weights) may_grow.push_back(!is_pinned[weight.value]);
  return may_grow;
}

/// The nodes that find out which positions are read. Nothing if a hook may change that on the way.
std::optional<std::vector<Step>> plan_survey(const Program& program, const Request& request,
                                             const Graph& graph, const PackingPlan& packing) {
  Graph survey{.values = graph.values};
  std::vector<std::optional<Demand>> demands;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const Demand& demand : packing.demands[i]) {
      Node& node =
          survey.nodes.emplace_back(graph.nodes[i].out_of_place().value_or(graph.nodes[i]));
      node.kind = Node::Kind::demand;
      node.results.clear();
      for (size_t index = 0; index < node.operands.size(); ++index) {
        const bool decides = std::ranges::find(demand.deciders, index) != demand.deciders.end();
        if (!decides && node.operands[index].value) node.operands[index] = {};
      }
      demands.emplace_back(demand);
    }
    survey.nodes.push_back(graph.nodes[i]);
    demands.emplace_back();
  }
  const auto needed = needed_nodes(survey, {}, [&](size_t i) { return demands[i].has_value(); });

  std::vector<Step> steps;
  std::set<std::pair<std::optional<ValueId>, std::optional<double>>> attention_masks;
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    const Node& node = survey.nodes[i];
    for (size_t call = node.call; call != 0; call = program.calls[call].parent) {
      const Watch watch = request.watches[program.calls[call].module];
      const auto& outputs = program.calls[call].outputs;
      const bool leaves = std::ranges::find_first_of(node.results, outputs) != node.results.end();
      if (watch == Watch::edits_all || (watch == Watch::edits_outputs && leaves)) return {};
    }
    const auto& demand = demands[i];
    if (demand && demand->kind == Demand::Kind::neighbours &&
        !attention_masks
             .emplace(node.operand("attn_mask")->value, node.operand("is_causal")->number())
             .second) {
      continue;
    }
    steps.push_back({.node = node, .demand = demand});
  }
  return steps;
}

}  // namespace

Plan make_plan(const Program& program, const Request& request) {
  std::vector<bool> is_watched, is_hooked;
  for (const ModuleCall& call : program.calls) {
    const Watch watch = call.module == 0 ? Watch::none : request.watches[call.module];
    is_watched.push_back(watch >= Watch::looks);
    is_hooked.push_back(watch != Watch::none);
  }
  Graph graph = needed_graph(program, request, is_watched);
  if (request.fast) {
    const auto is_cut = fuse(program, graph, is_watched, /*attention=*/request.mask.has_value());
    for (size_t call = 0; call < is_cut.size(); ++call)
      is_hooked[call] = is_hooked[call] && !is_cut[call];
  }

  Plan plan{.request = request, .may_grow = find_growing_weights(program, graph)};
  std::vector<std::optional<PackedForm>> forms(graph.nodes.size());
  if (request.mask) {
    plan.axes = token_axes(program, *request.mask).value();
    Graph packed = graph;
    use_stand_ins(program, packed);
    PackingPlan packing = plan_packing(packed, *request.mask, plan.axes);
    if (auto survey = plan_survey(program, request, packed, packing)) {
      graph = std::move(packed);
      plan.survey = arrange(program, {.values = graph.values}, std::move(*survey),
                            std::vector<bool>(program.calls.size()), plan.axes);
      plan.layouts = std::move(packing.layouts);
      forms = std::move(packing.forms);
    }
  }

  std::vector<Step> steps;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (graph.nodes[i].in_eval == Node::InEval::unknown)
      plan.training_only.push_back(graph.nodes[i]);
    steps.push_back({std::move(graph.nodes[i]), std::move(forms[i])});
  }
  plan.body = arrange(program, graph, std::move(steps), is_hooked, plan.axes);
  plan.values = std::move(graph.values);
  for (const Step& step : plan.survey.steps) {
    for (const ValueId id : step.node.reads()) {
      const Value& value = plan.values[id];
      if (value.origin == Value::Origin::weight) plan.surveyed_weights.insert(value.weight);
    }
  }
  return plan;
}

}  // namespace thaw::detail::exported
