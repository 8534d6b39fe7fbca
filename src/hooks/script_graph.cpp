#include "hooks/script_graph.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/operator.h>

namespace thaw::detail {
namespace {

namespace jit = torch::jit;
using Taps = std::vector<std::shared_ptr<HookList>>;

thread_local const Taps* running_taps = nullptr;

/// Carries a hook's exception through the interpreter, which would rewrap a std::exception.
struct EscapingException {
  std::exception_ptr exception;
};

void append_tensors(const c10::IValue& value, Tensors& tensors) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
  } else if (value.isTuple()) {
    for (const auto& element : value.toTupleRef().elements()) append_tensors(element, tensors);
  } else if (value.isList()) {
    for (const auto& element : value.toListRef()) append_tensors(element, tensors);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) append_tensors(entry.value(), tensors);
  }
}

void run_tap(jit::Stack& stack) {
  Tensors inputs;
  Tensors outputs;
  append_tensors(jit::pop(stack), outputs);
  append_tensors(jit::pop(stack), inputs);
  const bool after = jit::pop(stack).toBool();
  const auto tap = static_cast<size_t>(jit::pop(stack).toInt());
  if (running_taps == nullptr) return;  // The method went on in another thread after a wait.
  try {
    const HookList& hooks = *running_taps->at(tap);
    if (after) {
      hooks.run_after(inputs, std::move(outputs));
    } else {
      hooks.run_before(std::move(inputs));
    }
  } catch (...) {
    throw EscapingException{std::current_exception()};
  }
}

/// Conservative alias analysis keeps the optimiser from moving or dropping a tap.
c10::Symbol tap_symbol() {
  static const auto symbol = [] {
    jit::registerOperator(
        jit::Operator("thaw::tap(int tap, bool after, Any inputs, Any output) -> ()", run_tap,
                      c10::AliasAnalysisKind::CONSERVATIVE));
    return c10::Symbol::fromQualString("thaw::tap");
  }();
  return symbol;
}

/// Tracing gives a module that runs again a forward1, forward2 and so on.
bool is_forward(std::string_view method) {
  return method.starts_with("forward") &&
         method.find_first_not_of("0123456789", 7) == std::string_view::npos;
}

/// Inlines the calls of submodules, following `self` through the attributes that lead to each.
class Tapper {
 public:
  Tapper(jit::Graph& graph, const jit::Module& root, const ScriptHooks& hooks, Taps& taps)
      : graph_(graph), hooks_(hooks), taps_(taps) {
    objects_[graph.inputs()[0]] = root._ivalue().get();
  }

  void tap_method(const std::string& name) {
    tap_call(name, graph_.inputs(), *graph_.nodes().begin(), graph_.outputs()[0],
             graph_.return_node());
    tap_block(*graph_.block());
  }

 private:
  void tap_block(jit::Block& block) {
    for (jit::Node* node = *block.nodes().begin(); node != block.return_node();
         node = node->next()) {
      for (jit::Block* inner : node->blocks()) tap_block(*inner);
      const auto owner = node->inputs().empty() ? objects_.end() : objects_.find(node->input(0));
      if (owner == objects_.end()) continue;
      const c10::ivalue::Object& object = *owner->second;
      if (node->kind() == c10::prim::GetAttr) {
        const auto attribute = object.getAttr(node->s(c10::attr::name));
        if (attribute.isModule()) objects_[node->output()] = attribute.toObject().get();
      } else if (node->kind() == c10::prim::CallMethod) {
        node = expand_call(*node, object);
      }
    }
  }

  /// Returns the node after which the walk goes on.
  jit::Node* expand_call(jit::Node& call, const c10::ivalue::Object& object) {
    const std::string name = call.s(c10::attr::name);
    tap_call(name, call.inputs(), &call, call.output(), call.next());
    auto* method = jit::tryToGraphFunction(object.type()->getMethod(name));
    if (method == nullptr) return &call;
    jit::Node* previous = call.prev();
    const jit::WithInsertPoint here(&call);
    call.output()->replaceAllUsesWith(
        jit::insertGraph(graph_, *method->graph(), call.inputs()).at(0));
    call.destroy();
    return previous;
  }

  void tap_call(const std::string& method, at::ArrayRef<jit::Value*> arguments, jit::Node* start,
                jit::Value* output, jit::Node* end) {
    const auto found = hooks_.find(objects_.at(arguments[0]));
    if (found == hooks_.end() || !is_forward(method)) return;
    const auto tap = static_cast<int64_t>(taps_.size());
    taps_.push_back(found->second);
    for (const bool after : {false, true}) {
      const jit::WithInsertPoint here(after ? end : start);
      jit::Value* inputs = graph_.insertNode(graph_.createTuple(arguments.slice(1)))->output();
      jit::Value* index = graph_.insertConstant(tap);
      jit::Value* is_after = graph_.insertConstant(after);
      graph_.insertNode(
          graph_.create(tap_symbol(), {index, is_after, inputs, after ? output : index}, 0));
    }
  }

  jit::Graph& graph_;
  const ScriptHooks& hooks_;
  Taps& taps_;
  std::unordered_map<const jit::Value*, const c10::ivalue::Object*> objects_;
};

}  // namespace

TappedMethod::TappedMethod(const jit::Module& root, const jit::GraphFunction& method,
                           const ScriptHooks& hooks) {
  auto graph = method.graph()->copy();
  Tapper(*graph, root, hooks, taps_).tap_method(method.name());
  // The profiling executor would fuse across the taps from the second run on.
  function_ = std::make_unique<jit::GraphFunction>(method.qualname(), std::move(graph), nullptr,
                                                   jit::ExecutorExecutionMode::SIMPLE);
}

void TappedMethod::run(jit::Stack& stack) {
  const auto restore = c10::make_scope_exit([previous = running_taps] { running_taps = previous; });
  running_taps = &taps_;
  try {
    function_->run(stack);
  } catch (const EscapingException& escaping) {
    std::rethrow_exception(escaping.exception);
  }
}

}  // namespace thaw::detail
