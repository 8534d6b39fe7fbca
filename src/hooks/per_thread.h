// A value for each thread, owned by an object rather than by the threads.
#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace thaw::detail {

/// Expires when the calling thread ends. Unlike a thread's id, it is never reused.
std::weak_ptr<void> this_thread_token();

template <class T>
class PerThread {
 public:
  /// The calling thread's value. Those of threads that have ended are dropped when a new one comes.
  T& local() {
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = values_.try_emplace(this_thread_token());
    if (is_new) std::erase_if(values_, [](const auto& other) { return other.first.expired(); });
    return entry->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::weak_ptr<void>, T, std::owner_less<>> values_;
};

}  // namespace thaw::detail
