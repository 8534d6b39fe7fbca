#include <c10/util/ScopeExit.h>

#include <thaw/probe/probe.h>

#include "core/messages.h"
#include "core/selection.h"
#include "hooks/interrupt.h"
#include "hooks/per_thread.h"
#include "hooks/router.h"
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
    int open_forwards = 0;
    bool stop_early = false;
  };

  std::shared_ptr<ProbePlan> plan = std::make_shared<ProbePlan>();

  Thread& local() {
    Thread& thread = threads_.local();
    if (!thread.recording) thread.recording = std::make_shared<detail::Recording>(plan);
    return thread;
  }

  void begin_forward() {
    Thread& thread = local();
    if (thread.open_forwards++ == 0) thread.recording = nullptr;
  }

  void end_forward() { --local().open_forwards; }

  void record(size_t target, const at::Tensor& tensor) {
    const auto capture = detail::Capture::take(tensor, plan->options);
    Thread& thread = local();
    if (thread.recording.use_count() > 1) {  // Whoever holds an Activations keeps it as it is.
      thread.recording = std::make_shared<detail::Recording>(*thread.recording);
    }
    auto& calls = thread.recording->targets[target];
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
std::vector<ModuleRef> resolve(const ModuleRef& model, const std::vector<ProbeEntry>& entries,
                               ProbePlan& plan) {
  if (entries.empty()) detail::fail("probe", "the list of modules is empty.");
  std::vector<ModuleRef> modules;
  std::map<const void*, size_t> target_by_module;
  for (const auto& entry : entries) {
    const auto selected = detail::select_modules("probe", model, entry.selector);
    if (!entry.alias.empty() && selected.size() > 1) {
      detail::fail("probe", "the alias ", detail::quote(entry.alias), " needs one module, but ",
                   detail::quote(entry.selector), " matches ", selected.size(), ".");
    }
    for (const auto& [path, module] : selected) {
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
  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  std::vector<detail::Attachment> attachments;
};

Probe::Probe(const ModuleRef& model, const std::vector<ProbeEntry>& entries, ProbeOptions options)
    : state_(std::make_unique<State>()) {
  const auto& recorder = state_->recorder;
  ProbePlan& plan = *recorder->plan;
  plan.options = std::move(options);
  const auto modules = resolve(model, entries, plan);

  const detail::Router router(model);
  for (size_t target = 0; target < modules.size(); ++target) {
    const auto record = [recorder, target](const Call& /*call*/, const at::Tensor& tensor) {
      recorder->record(target, tensor);
    };
    state_->attachments.push_back(
        router.attach("probe", {.stage = plan.options.inputs ? Stage::input : Stage::output,
                                .name = plan.targets[target].path,
                                .module = modules[target],
                                .options = {.index = plan.options.index},
                                .tensors = detail::erase_hook(record)}));
    plan.targets[target].blind_spot = state_->attachments.back().blind_spot();
  }
  if (router.route(model) == HookRoute::hookable) {
    const auto enter = [recorder] {
      recorder->begin_forward();
      return std::shared_ptr<void>(nullptr,
                                   [recorder](void* /*nothing*/) { recorder->end_forward(); });
    };
    state_->attachments.push_back(router.attach(
        "probe", {.stage = Stage::boundary, .name = "", .module = model, .enter = enter}));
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
  std::vector<std::shared_ptr<void>> observers;
  observers.reserve(state_->attachments.size());
  for (const auto& attachment : state_->attachments)
    observers.push_back(attachment.extend_to_this_thread());

  const auto recorder = state_->recorder;
  recorder->begin_forward();
  const bool was_stopping = std::exchange(recorder->local().stop_early, options.stop_early);
  const auto end = c10::make_scope_exit([&] {
    recorder->local().stop_early = was_stopping;
    recorder->end_forward();
  });
  try {
    detail::run_interruptible(forward);
  } catch (const StopForward& stop) {
    if (stop.recorder != recorder.get()) throw;
  }
  return Activations(recorder->local().recording);
}

Activations Probe::latest() const { return Activations(state().recorder->local().recording); }

void Probe::clear() { state().recorder->local().recording = nullptr; }

void Probe::remove() {
  if (state_) state_->attachments.clear();
}

}  // namespace thaw
