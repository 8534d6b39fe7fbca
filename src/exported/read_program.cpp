#include <algorithm>

#include "core/messages.h"
#include "core/paths.h"
#include "exported/calls.h"
#include "exported/flow.h"
#include "exported/modes.h"
#include "exported/read.h"

namespace thaw::detail::exported {
namespace {

/// Of the children of a node of a pytree: keys, fields, or else positions.
std::vector<std::string> child_names(const Json& tree, const Json& named_tuples) {
  const size_t count = tree.at("children_spec").size();
  Json keys = tree.at("context");
  if (keys.is_string()) {
    const std::string text = keys;
    keys = named_tuples.contains(text) ? named_tuples[text].at("field_names")
                                       : Json::parse(text, nullptr, /*allow_exceptions=*/false);
  }
  if (keys.is_array() && !keys.empty() && keys[0].is_array()) keys = Json(keys[0]);  // A dataclass.
  std::vector<std::string> names;
  for (size_t i = 0; i < count; ++i) {
    const Json key = keys.is_array() && keys.size() == count ? keys[i] : Json(i);
    names.push_back(key.is_string() ? key.get<std::string>() : key.dump());
  }
  return names;
}

void append_leaves(const Json& tree, const std::string& path, const Json& named_tuples,
                   std::vector<std::string>& leaves) {
  if (tree.at("type").is_null()) return leaves.push_back(path.empty() ? "0" : path);
  for (size_t i = 0; const std::string& name : child_names(tree, named_tuples)) {
    append_leaves(tree["children_spec"][i++], join_path(path, name), named_tuples, leaves);
  }
}

class ProgramReader {
 public:
  explicit ProgramReader(const Json& model)
      : model_(model),
        module_(model.at("graph_module")),
        signature_(module_.at("module_call_graph").at(0).at("signature")),
        named_tuples_(module_.value("treespec_namedtuple_fields", Json::object())),
        scope_{module_.at("graph")} {}

  Program read() && {
    for (const Json& entry : module_.at("module_call_graph")) {
      stack_.module_at(entry.at("fqn").get<std::string>());
    }
    read_inputs();
    reader_.read_nodes(scope_);
    read_outputs();
    read_constraints();
    read_declarations();
    return std::move(program_);
  }

 private:
  Json pytree(const char* key) const {
    return parse_json(loading, signature_.at(key), "its signature").at(1);
  }

  /// Each leaf of the arguments, also those that are no tensors.
  std::vector<Input> input_leaves() const {
    const Json tree = pytree("in_spec");
    const Json &by_place = tree.at("children_spec").at(0), &by_name = tree["children_spec"].at(1);
    const Json names = signature_.value("forward_arg_names", Json());
    std::vector<std::string> named, placed;
    for (size_t i = 0; const Json& argument : by_place.at("children_spec")) {
      const std::string place = std::to_string(i);
      append_leaves(argument, i < names.size() ? names[i].get<std::string>() : place, named_tuples_,
                    named);
      append_leaves(argument, place, named_tuples_, placed);
      ++i;
    }
    append_leaves(by_name, "", named_tuples_, named);
    check_limit(named.size(), most_arguments, "inputs");
    placed.resize(named.size());
    std::vector<Input> leaves;
    leaves.reserve(named.size());
    for (size_t i = 0; i < named.size(); ++i) leaves.push_back({named[i], placed[i], i});
    return leaves;
  }

  void add_weight(Weight::Kind kind, const Json& spec, const std::string& path) {
    const ValueId id = reader_.add_tensor(scope_, spec.at("arg").at("name"), Value::Origin::weight);
    program_.graph.values[id].weight = program_.weights.size();
    program_.graph.values[id].is_parameter = kind == Weight::Kind::parameter;
    const size_t owner = kind == Weight::Kind::constant ? 0 : stack_.module_at(parent_path(path));
    program_.weights.push_back({kind, path, owner, id});
    check_limit(program_.weights.size(), most_weights, "parameters, buffers and constants");
  }

  void read_inputs() {
    using enum Weight::Kind;
    const std::vector<Input> leaves = input_leaves();
    size_t next = 0;
    for (const Json& spec : module_.at("signature").at("input_specs")) {
      if (const auto found = spec.find("parameter"); found != spec.end()) {
        add_weight(parameter, *found, found->at("parameter_name"));
      } else if (const auto held = spec.find("buffer"); held != spec.end()) {
        add_weight(held->at("persistent") ? buffer : transient_buffer, *held,
                   held->at("buffer_name"));
      } else if (const auto fixed = spec.find("tensor_constant"); fixed != spec.end()) {
        add_weight(constant, *fixed, fixed->at("tensor_constant_name"));
      } else if (spec.contains("constant_input")) {
        ++next;  // The graph has it built in.
      } else if (spec.contains("user_input")) {
        add_input(leaves.at(next++), spec["user_input"].at("arg"));
      } else {
        fail(loading, "has an input of the kind ", quote(spec.begin().key()),
             ", which only Python can run.");
      }
    }
  }

  void add_input(Input input, const Json& argument) {
    if (argument.contains("as_sym_int")) {
      fail(loading, "takes the dynamic integer ", quote(input.name), ". Pass it as a tensor.");
    }
    if (!argument.contains("as_tensor")) return;
    input.value =
        reader_.add_tensor(scope_, argument["as_tensor"].at("name"), Value::Origin::input);
    program_.inputs.push_back(std::move(input));
  }

  /// A graph that was made functional returns what it would have written. It reads a copy, since
  /// backward may need the old value.
  void add_write(const Json& spec, const char* key) {
    Graph& graph = program_.graph;
    const std::string name = spec.at(key);
    const auto weight = std::ranges::find(program_.weights, name, &Weight::path);
    const ValueId target =
        weight != program_.weights.end() ? weight->value : scope_.values.at(name);
    const Value like{.dtype = graph.values[target].dtype, .shape = graph.values[target].shape};
    const ValueId copy = graph.add(like), result = scope_.values.at(spec.at("arg").at("name"));
    const auto reader = std::ranges::find_if(graph.nodes, [&](const Node& node) {
      return std::ranges::count(node.reads(), target) > 0;
    });
    if (reader != graph.nodes.end()) {
      for (Node& node : graph.nodes) {
        Node::visit_reads(node, [&](ValueId& id) { id = id == target ? copy : id; });
      }
      Node cloning = Node::aten("clone", "", {Operand::of(target)}, copy).in_place_of(*reader);
      cloning.setting = {};
      graph.nodes.insert(reader, std::move(cloning));
    }
    Node node =
        Node::aten("copy_", "", {Operand::of(target), Operand::of(result)}, graph.add(like));
    node.setting.gradients = false;
    if (weight != program_.weights.end()) node.module = weight->module;
    graph.nodes.push_back(std::move(node));
  }

  void read_outputs() {
    std::vector<std::string> names;
    append_leaves(pytree("out_spec"), "", named_tuples_, names);
    const Json& specs = module_.at("signature").at("output_specs");
    check_limit(specs.size(), most_arguments, "outputs");
    size_t next = 0;
    for (const Json& spec : specs) {
      if (spec.contains("user_output")) {
        Operand source = reader_.read_operand(scope_, spec["user_output"].at("arg"));
        const std::string& name = names.at(next++);
        if (source.value) program_.graph.outputs.push_back(*source.value);
        if (source.value || source.number()) program_.outputs.push_back({name, std::move(source)});
      } else if (spec.contains("buffer_mutation")) {
        add_write(spec["buffer_mutation"], "buffer_name");
      } else if (spec.contains("parameter_mutation")) {
        add_write(spec["parameter_mutation"], "parameter_name");
      } else if (spec.contains("user_input_mutation")) {
        add_write(spec["user_input_mutation"], "user_input_name");
      } else {
        fail(loading, "has an output of the kind ", quote(spec.begin().key()),
             ". Export the forward alone.");
      }
    }
  }

  /// A guard names an input as Python's code does, which differs for *args and **kwargs. In a
  /// strict export it counts them.
  std::optional<Expression> input_size(const std::string& path, size_t dim) const {
    const size_t dot = path.find('.');
    const std::string under = dot == std::string::npos ? "" : path.substr(dot + 1);
    const std::string joined = under.empty() ? path : path.substr(0, dot) + "_" + under;
    for (const std::string& name : {path, joined, under}) {
      const auto found = std::ranges::find_if(program_.inputs, [&](const Input& input) {
        if (path.starts_with("flat_args.")) return std::to_string(input.leaf) == under;
        return !name.empty() && (input.name == name || input.place == name);
      });
      if (found != program_.inputs.end()) return program_.graph.values[found->value].shape.at(dim);
    }
    return std::nullopt;
  }

  void read_constraints() {
    for (Symbol& symbol : program_.symbols) {
      const Json range = model_.at("range_constraints").value(symbol.name, Json::object());
      if (const Json least = range.value("min_val", Json()); least.is_number())
        symbol.least = least;
      if (const Json most = range.value("max_val", Json()); most.is_number()) symbol.most = most;
    }
    for (const std::string code : model_.value("guards_code", Json::array())) {
      // Where a tensor lies in memory is for the operators to check.
      if (code.find(".stride()") != std::string::npos ||
          code.find(".storage_offset()") != std::string::npos) {
        continue;
      }
      const auto holds = parse_expression(code, {.input_size = [&](const auto& path, size_t dim) {
                                            return input_size(path, dim);
                                          }});
      if (!holds) fail(loading, "holds only where ", quote(code), ", which thaw cannot check.");
      program_.guards.push_back({code, *holds});
      check_limit(program_.guards.size(), most_guards, "guards");
    }
  }

  /// program.graph_module.meta["custom"] = {"training": model.training, "zeros_like": {...}}
  void read_declarations() {
    const std::string text = module_.value("metadata", Json::object()).value("custom", "{}");
    const Json custom = parse_json(loading, text, "its metadata");
    if (const auto mode = custom.find("training"); mode != custom.end() && mode->is_boolean()) {
      program_.was_training = mode->get<bool>();
    }
    const auto optional = custom.find("zeros_like");
    if (optional == custom.end() || !optional->is_object()) return;
    const auto input_named = [&](const std::string& name) {
      const auto found = std::ranges::find(program_.inputs, name, &Input::name);
      if (found == program_.inputs.end())
        fail(loading, "has no input ", quote(name), " for its \"zeros_like\".");
      return found;
    };
    for (const auto& [name, like] : optional->items()) {
      input_named(name)->zeros_like =
          input_named(like.get<std::string>()) - program_.inputs.begin();
    }
  }

  const Json &model_, &module_, &signature_;
  const Json named_tuples_;
  Program program_;
  ModuleStack stack_{program_};
  GraphReader reader_{program_, stack_};
  GraphReader::Scope scope_;
};

/// The export leaves out a contiguous() that did nothing to its example, and inputs, hooks and
/// unpacking may give other strides. Where it can, a reshape makes the very same view.
void relax_views(Graph& graph, const Aliases& aliases) {
  for (Node& node : graph.nodes) {
    if (!node.is({"view", "_unsafe_view", "view_as"}) || node.operand("dtype") != nullptr ||
        aliases.is_written_unseen(node.results[0])) {
      continue;
    }
    node = Node::aten(node.is({"view_as"}) ? "reshape_as" : "reshape", "", node.operands,
                      node.results[0])
               .in_place_of(node);
  }
}

void mark_precision(Graph& graph) {
  std::vector<bool> is_data;
  is_data.reserve(graph.values.size());
  for (const Value& value : graph.values) {
    is_data.push_back(value.is_parameter ||
                      (value.origin == Value::Origin::input && value.is_floating()));
  }
  for (Node& node : graph.nodes) {
    node.keeps_precision =
        std::ranges::none_of(node.reads(), [&](ValueId id) { return is_data[id]; });
    for (const auto& ids : {node.results, node.writes()}) {
      for (const ValueId id : ids) is_data[id] = is_data[id] || !node.keeps_precision;
    }
  }
}

}  // namespace

Program read_program(const Json& model) {
  Program program = ProgramReader(model).read();
  const Aliases aliases(program.graph);
  for (Weight& weight : program.weights) weight.is_written = aliases.is_written(weight.value);
  relax_views(program.graph, aliases);
  keep_casts_inside(program);
  find_call_outputs(program);
  find_modes(program);
  mark_precision(program.graph);
  return program;
}

}  // namespace thaw::detail::exported
