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

thread_local OpListener* listener = nullptr;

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
    --all.depth_;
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
  bool busy_ = false;
};

}  // namespace

OpWatcher::OpWatcher(Before before, After after)
    : state_(std::make_shared<State>(State{std::move(before), std::move(after)})) {
  ThreadWatchers::local().add(state_);
}

OpWatcher::~OpWatcher() {
  state_.reset();
  if (!ThreadWatchers::has_ended) ThreadWatchers::local().drop_destroyed();
}

void OpWatcher::rethrow() const {
  if (state_->error) std::rethrow_exception(state_->error);
}

OpListener::~OpListener() {
  if (listener == this) listener = nullptr;
}

void OpListener::start() {
  if (std::exchange(listener, this) == this) return;
  const auto before = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (!listener || listener->is_inside_ || !listener->begin(call.name(), inputs_of(call))) {
      return nullptr;
    }
    listener->is_inside_ = true;
    struct Wanted : at::ObserverContext {};
    return std::make_unique<Wanted>();
  };
  const auto after = [](const at::RecordFunction& call, at::ObserverContext* wanted) {
    if (OpListener* const own = listener; wanted != nullptr && own != nullptr) {
      own->end(call.outputs());
      own->is_inside_ = false;
    }
  };
  callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(before, after)
                                             .needsInputs(true)
                                             .needsOutputs(true)
                                             .scopes({at::RecordScope::FUNCTION}));
}

void OpListener::stop() {
  if (std::exchange(listener, nullptr) == this) at::removeCallback(callback_);
}

}  // namespace thaw::detail
