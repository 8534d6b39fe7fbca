#include <ranges>
#include <set>

#include <c10/util/ScopeExit.h>

#include <thaw/probe/probe.h>

#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"
#include "hooks/per_thread.h"
#include "hooks/router.h"
#include "probe/forward_starts.h"
#include "probe/recording.h"

namespace thaw {
namespace {

using detail::ProbePlan;
using detail::Stage;

/// Unwinds a forward that has given all that was asked for. Not a std::exception, so that the
/// model's own handlers let it pass.
struct StopForward {
  const void* recorder;
};

/// Files each thread's captures under the forward that they belong to. The hooks share it with the
/// probe, since one of them may still be running when the probe is destroyed.
class Recorder {
 public:
  struct Thread {
    std::shared_ptr<detail::Recording> recording;
    detail::ForwardStarts starts;
    int open_forwards = 0;
    bool has_news = false;  // A layer has run since the latest read.
    bool stop_early = false;
  };

  std::shared_ptr<ProbePlan> plan = std::make_shared<ProbePlan>();

  Thread& local() {
    Thread& thread = threads_.local();
    if (!thread.recording) thread.recording = std::make_shared<detail::Recording>(plan);
    return thread;
  }

  /// Whoever holds an Activations keeps it as it is.
  detail::Recording& to_change() {
    auto& recording = local().recording;
    if (recording.use_count() > 1) recording = std::make_shared<detail::Recording>(*recording);
    return *recording;
  }

  void begin_forward() {
    Thread& thread = local();
    if (thread.open_forwards++ > 0) return;
    thread.recording = nullptr;
    thread.starts.restart();
  }

  void end_forward() { --local().open_forwards; }

  void note_call(const void* layer) {
    Thread& thread = local();
    thread.has_news = true;
    if (thread.open_forwards > 0) return thread.starts.note_marked_call(layer);
    const auto start = thread.starts.note_call(layer);
    if (!start) return;
    for (auto& calls : to_change().targets) {
      if (calls.time >= *start) continue;
      calls.outside_forward = !calls.captures.empty();
      calls.captures.clear();
    }
  }

  void record(size_t target, const at::Tensor& tensor) {
    const auto capture = detail::Capture::take(tensor, plan->options);
    auto& calls = to_change().targets[target];
    Thread& thread = local();
    calls.time = thread.starts.now();
    if (calls.captures.empty()) ++thread.recording->targets_seen;
    calls.outside_forward = thread.open_forwards == 0;
    if (calls.outside_forward) calls.captures.clear();
    calls.captures.push_back(capture);

    if (capture->failure()) std::rethrow_exception(capture->failure());
    if (thread.stop_early && thread.recording->targets_seen == plan->targets.size()) {
      throw StopForward{this};
    }
  }

 private:
  detail::PerThread<Thread> threads_;
};

/// Fills in the plan's names and targets, and returns the module of each target.
std::vector<ModuleRef> resolve(const std::vector<NamedModule>& all,
                               const std::vector<ProbeEntry>& entries, ProbePlan& plan) {
  if (entries.empty()) detail::fail("probe", "the list of modules is empty.");
  std::vector<ModuleRef> modules;
  std::map<const void*, size_t> target_by_module;
  const auto selection = detail::selection_of(all);
  for (const auto& entry : entries) {
    const auto selected =
        selection.select("probe", entry.selector, detail::Selection::Reach::matches);
    if (!entry.alias.empty() && selected.size() > 1) {
      detail::fail("probe", "the alias ", detail::quote(entry.alias), " needs one module, but ",
                   detail::quote(entry.selector), " matches ", selected.size(), ".");
    }
    for (const size_t position : selected) {
      const auto& [path, module] = all[position];
      const auto [target, is_new] = target_by_module.try_emplace(module.identity(), modules.size());
      if (is_new) {
        modules.push_back(module);
        plan.targets.push_back({path, ""});
      }
      const std::string& name = entry.alias.empty() ? path : entry.alias;
      const auto [known, is_new_name] = plan.target_by_name.try_emplace(name, target->second);
      if (is_new_name) plan.names.push_back(name);
      if (known->second != target->second) {
        detail::fail("probe", "the name ", detail::quote(name), " is given to two modules.");
      }
    }
  }
  return modules;
}

}  // namespace

struct Probe::State {
  detail::HookSpec call_counter(const NamedModule& layer) const {
    return {.stage = Stage::boundary,
            .name = layer.name,
            .module = layer.module,
            .enter =
                [recorder = recorder, identity = layer.module.identity()] {
                  recorder->note_call(identity);
                  return nullptr;
                },
            .is_incidental = true};
  }

  /// Counts the calls of the outermost layers that can be watched without a change to the model.
  /// Under a hookable root that is for methods other than forward, and not worth the interceptor.
  void count_calls(const detail::Router& router, const std::vector<NamedModule>& modules,
                   std::set<const void*> counted) {
    const bool root_is_hookable = router.route(modules[0].module) == HookRoute::hookable;
    std::optional<std::string> outer;
    for (const auto& layer : modules | std::views::drop(root_is_hookable ? 1 : 0)) {
      if (outer && detail::is_within(layer.name, *outer)) continue;
      if (root_is_hookable && router.route(layer.module) != HookRoute::hookable) continue;
      if (counted.insert(layer.module.identity()).second) {
        auto attachment = router.attach_unnoticed(call_counter(layer));
        if (!attachment) continue;
        attachments.push_back(std::move(*attachment));
      }
      outer = layer.name;
    }
  }

  Activations read() const {
    Recorder::Thread& thread = recorder->local();
    thread.starts.note_read();
    // A large probe is read name by name, and must not check every layer each time.
    constexpr size_t few = 16;
    const bool is_due = std::exchange(thread.has_news, false) || attachments.size() <= few;
    if (is_due && !attachments.empty()) mark_mistaken();
    return Activations(thread.recording);
  }

  void mark_mistaken() const {
    std::vector<const detail::WatchedLayer*> layers;
    layers.reserve(attachments.size());
    for (const auto& attachment : attachments) layers.push_back(attachment.layer());
    const auto mistaken = detail::find_mistaken_layers(layers);
    for (size_t target = 0; target < recorder->plan->targets.size(); ++target) {
      if (mistaken[target]) recorder->to_change().targets[target].is_mistaken = true;
    }
  }

  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  /// Those of the targets come first, in their order.
  std::vector<detail::Attachment> attachments;
};

Probe::Probe(const ModuleRef& model, const std::vector<ProbeEntry>& entries, ProbeOptions options)
    : state_(std::make_unique<State>()) {
  const auto& recorder = state_->recorder;
  ProbePlan& plan = *recorder->plan;
  plan.options = std::move(options);
  const auto all = named_modules(model);
  const auto modules = resolve(all, entries, plan);

  const detail::Router router(model);
  for (size_t target = 0; target < modules.size(); ++target) {
    const auto record = [recorder, target](const Call& /*call*/, const at::Tensor& tensor) {
      recorder->record(target, tensor);
    };
    state_->attachments.push_back(router.attach(
        "probe", {.stage = plan.options.inputs ? Stage::input : Stage::output,
                  .name = plan.targets[target].path,
                  .module = modules[target],
                  .options = {.index = plan.options.index},
                  .tensors = detail::erase_hook(record),
                  .follows_gradient = plan.options.gradients && !plan.options.inputs}));
    plan.targets[target].blind_spot = state_->attachments.back().blind_spot();
  }
  std::set<const void*> counted;
  for (size_t target = 0; target < modules.size(); ++target) {
    counted.insert(modules[target].identity());
    state_->attachments.push_back(
        router.attach("probe", state_->call_counter({plan.targets[target].path, modules[target]})));
  }
  state_->count_calls(router, all, std::move(counted));
  if (router.route(model) == HookRoute::hookable) {
    const auto enter = [recorder] {
      recorder->begin_forward();
      return std::shared_ptr<void>(nullptr,
                                   [recorder](void* /*nothing*/) { recorder->end_forward(); });
    };
    state_->attachments.push_back(router.attach("probe", {.stage = Stage::boundary,
                                                          .name = "",
                                                          .module = model,
                                                          .options = {.prepend = true},
                                                          .enter = enter}));
  }
}

Probe::Probe(Probe&&) noexcept = default;
Probe& Probe::operator=(Probe&&) noexcept = default;
Probe::~Probe() = default;

Probe::State& Probe::state() const {
  if (!state_) detail::fail("probe", "this probe has been moved from.");
  return *state_;
}

Activations Probe::run(const std::function<void()>& forward, const ProbeRunOptions& options) {
  if (state().attachments.empty()) detail::fail("Probe::run", "the probe has been removed.");
  std::vector<std::shared_ptr<void>> on_this_thread;
  on_this_thread.reserve(state_->attachments.size());
  for (const auto& attachment : state_->attachments)
    on_this_thread.push_back(attachment.extend_to_this_thread());

  const auto recorder = state_->recorder;
  recorder->begin_forward();
  const bool was_stopping = std::exchange(recorder->local().stop_early, options.stop_early);
  const auto end = c10::make_scope_exit([&] {
    recorder->local().stop_early = was_stopping;
    recorder->end_forward();
  });
  try {
    forward();
  } catch (const StopForward& stop) {
    if (stop.recorder != recorder.get()) throw;
  }
  return state_->read();
}

Activations Probe::latest() const { return state().read(); }

void Probe::clear() { state().recorder->local().recording = nullptr; }

void Probe::remove() {
  if (state_) state_->attachments.clear();
}

}  // namespace thaw
