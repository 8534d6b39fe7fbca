// The route into a TorchScript module: each method of its class is swapped for one that runs a
// tapped copy on the hooked object. It still shows the original graph, so clone and save see no
// tap.
#include <thaw/core/tree.h>

#include "compat/private_member.h"
#include "hooks/routes.h"
#include "hooks/script_executor.h"
#include "hooks/script_graph.h"

namespace thaw::detail {

using torch::jit::GraphFunction;

THAW_PRIVATE_MEMBER(MethodExecutors, &GraphFunction::executors_);
THAW_PRIVATE_MEMBER(MethodExecutorMode, &GraphFunction::executor_execution_mode_);

namespace {

class TappedObject;

struct ScriptRegistry {
  struct Class {
    std::weak_ptr<c10::ClassType> type;
    std::vector<torch::jit::Function*> originals;
    // Kept as long as the class is, since a torch::jit::Method may point at one.
    std::vector<std::unique_ptr<GraphFunction>> stand_ins;
    size_t hooked_objects = 0;
  };

  static ScriptRegistry& get() {
    static auto* const registry = new ScriptRegistry;  // Outlives static handles.
    return *registry;
  }

  std::recursive_mutex mutex;
  std::map<const c10::ClassType*, Class> classes;
  std::map<const c10::ivalue::Object*, std::weak_ptr<TappedObject>> objects;
};

class StandInMethod final : public GraphFunction {
 public:
  explicit StandInMethod(GraphFunction& original)
      : GraphFunction(original.qualname(), original.graph(), nullptr), original_(original) {
    GraphFunction::setSchema(original.getSchema());
  }

  void run(torch::jit::Stack& stack) override;
  GraphFunction& original() const { return original_; }

 private:
  GraphFunction& original_;
};

void replace_method(c10::ClassType& type, torch::jit::Function& method) {
  type.unsafeRemoveMethod(method.name());
  type.addMethod(&method);
}

/// All its members are used under the registry's lock.
class TappedObject {
 public:
  explicit TappedObject(const torch::jit::Module& root) : root_(root) {
    auto& classes = ScriptRegistry::get().classes;
    std::erase_if(classes, [](const auto& entry) { return entry.second.type.expired(); });
    const auto type = root.type();
    auto [entry, is_new] = classes.try_emplace(type.get());
    auto& known = entry->second;
    if (is_new) {
      known.type = type;
      for (auto* method : type->methods()) {
        if (!method->isGraphFunction() || method->name().starts_with("__")) continue;
        known.originals.push_back(method);
        known.stand_ins.push_back(std::make_unique<StandInMethod>(toGraphFunction(*method)));
      }
    }
    if (known.hooked_objects++ > 0) return;
    for (const auto& method : known.stand_ins) replace_method(*type, *method);
  }

  ~TappedObject() {
    auto& registry = ScriptRegistry::get();
    const std::lock_guard lock(registry.mutex);
    std::erase_if(registry.objects, [](const auto& entry) { return entry.second.expired(); });
    auto& known = registry.classes.at(root_.type().get());
    if (--known.hooked_objects > 0) return;
    for (auto* method : known.originals) replace_method(*root_.type(), *method);
  }

  TappedObject(const TappedObject&) = delete;
  TappedObject& operator=(const TappedObject&) = delete;

  std::shared_ptr<HookList> hooks_of(const torch::jit::Module& target) {
    auto& list = hooks_[target._ivalue().get()];
    if (!list) {
      list = std::make_shared<HookList>();
      methods_.clear();
    }
    return list;
  }

  std::shared_ptr<TappedMethod> tapped(const GraphFunction& method) {
    auto& copy = methods_[&method];
    if (!copy) copy = std::make_shared<TappedMethod>(root_, method, hooks_);
    return copy;
  }

 private:
  torch::jit::Module root_;
  ScriptHooks hooks_;
  std::map<const GraphFunction*, std::shared_ptr<TappedMethod>> methods_;
};

void StandInMethod::run(torch::jit::Stack& stack) {
  const auto* self = &stack[stack.size() - num_inputs()].toObjectRef();
  std::shared_ptr<TappedMethod> tapped;
  {
    auto& registry = ScriptRegistry::get();
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.objects.find(self);
    const auto object = found == registry.objects.end() ? nullptr : found->second.lock();
    if (object) tapped = object->tapped(original_);
  }
  if (tapped) {
    tapped->run(stack);
  } else {
    original_.run(stack);
  }
}

}  // namespace

void use_simple_executor(const ModuleRef& model) {
  if (model.script() == nullptr) return;
  const std::lock_guard lock(ScriptRegistry::get().mutex);
  for (const auto& [_, module] : named_modules(model)) {
    for (auto* function : module.script()->type()->methods()) {
      auto* method = torch::jit::tryToGraphFunction(*function);
      if (const auto* stand_in = dynamic_cast<StandInMethod*>(method))
        method = &stand_in->original();
      if (method == nullptr) continue;
      auto& mode = method->*member_pointer(MethodExecutorMode{});
      if (std::exchange(mode, torch::jit::SIMPLE) == torch::jit::SIMPLE) continue;
      (method->*member_pointer(MethodExecutors{})).fill(std::nullopt);
    }
  }
}

Site script_site(const torch::jit::Module& root, const torch::jit::Module& target) {
  auto& registry = ScriptRegistry::get();
  const std::lock_guard lock(registry.mutex);
  auto& known = registry.objects[root._ivalue().get()];
  auto object = known.lock();
  if (!object) known = object = std::make_shared<TappedObject>(root);
  return {object->hooks_of(target), object};
}

}  // namespace thaw::detail
