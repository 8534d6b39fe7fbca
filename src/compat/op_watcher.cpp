#include "compat/op_watcher.h"

#include <utility>

#include "compat/private_member.h"

namespace thaw::detail {

// RecordFunction::inputs() checks a flag that a release build of libtorch never sets.
THAW_PRIVATE_MEMBER(RecordedInputs, &at::RecordFunction::inputs_);

struct OpWatcher::State {
  Before before;
  After after;
  int depth = 0;  // Of the operators that were running when it was made.
  std::exception_ptr error;
};

namespace {

c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call) {
  return call.*member_pointer(RecordedInputs{});
}

thread_local uint64_t watchers_made = 0;

class ThreadWatchers {
 public:
  static ThreadWatchers& local() {
    thread_local ThreadWatchers watchers;
    return watchers;
  }

  /// Static objects are destroyed after the main thread's own.
  static inline thread_local bool has_ended = false;
  ~ThreadWatchers() { has_ended = true; }

  void add(const std::shared_ptr<OpWatcher::State>& watcher) {
    watcher->depth = depth_;
    watchers_.push_back(watcher);
    if (callback_ != at::INVALID_CALLBACK_HANDLE) return;
    callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(&start, &end)
                                               .needsInputs(true)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}));
  }

  void drop_destroyed() {
    std::erase_if(watchers_, [](const auto& watcher) { return watcher.expired(); });
    if (!watchers_.empty() || callback_ == at::INVALID_CALLBACK_HANDLE) return;
    at::removeCallback(std::exchange(callback_, at::INVALID_CALLBACK_HANDLE));
  }

  bool open() {
    if (busy_ || depth_ == 0) return false;
    --depth_;
    return true;
  }

  void close() { unreported_ = ++depth_; }

 private:
  static std::unique_ptr<at::ObserverContext> start(const at::RecordFunction& call) {
    if (has_ended || local().busy_) return nullptr;
    ThreadWatchers& all = local();
    all.tell([&](const OpWatcher::State& watcher) {
      watcher.before({call, inputs_of(call), watcher.depth == all.depth_});
    });
    ++all.depth_;
    struct Counted : at::ObserverContext {};
    return std::make_unique<Counted>();
  }

  static void end(const at::RecordFunction& call, at::ObserverContext* counted) {
    if (counted == nullptr) return;
    ThreadWatchers& all = local();
    if (all.depth_-- == all.unreported_) return void(all.unreported_ = 0);
    all.tell([&](const OpWatcher::State& watcher) {
      if (watcher.after && watcher.depth == all.depth_) watcher.after(call.outputs());
    });
  }

  template <class News>
  void tell(const News& news) {
    busy_ = true;
    for (const auto& weak : watchers_) {
      const auto watcher = weak.lock();
      if (!watcher) continue;
      try {
        news(*watcher);
      } catch (...) {
        if (!watcher->error) watcher->error = std::current_exception();
      }
    }
    busy_ = false;
  }

  std::vector<std::weak_ptr<OpWatcher::State>> watchers_;
  at::CallbackHandle callback_ = at::INVALID_CALLBACK_HANDLE;
  int depth_ = 0;
  int unreported_ = 0;  // The depth of a running operator that was open.
  bool busy_ = false;
};

}  // namespace

OpWatcher::OpWatcher(Before before, After after)
    : state_(std::make_shared<State>(State{std::move(before), std::move(after)})) {
  ThreadWatchers::local().add(state_);
  ++watchers_made;
}

uint64_t OpWatcher::count_made() { return watchers_made; }

OpWatcher::~OpWatcher() {
  state_.reset();
  if (!ThreadWatchers::has_ended) ThreadWatchers::local().drop_destroyed();
}

void OpWatcher::rethrow() const {
  if (state_->error) std::rethrow_exception(state_->error);
}

OpenOperatorScope::OpenOperatorScope()
    : is_watched_(!ThreadWatchers::has_ended && ThreadWatchers::local().open()) {}

OpenOperatorScope::~OpenOperatorScope() {
  if (is_watched_) ThreadWatchers::local().close();
}

}  // namespace thaw::detail
