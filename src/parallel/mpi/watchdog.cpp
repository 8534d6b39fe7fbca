#include "parallel/mpi/watchdog.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "core/messages.h"

namespace thaw::detail {
namespace {

using Seconds = std::chrono::duration<double>;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

}  // namespace

struct Watchdog::State {
  explicit State(double timeout_seconds) : timeout(timeout_seconds) {}

  /// True once `all_stopping` has the answer of every rank.
  bool meet() {
    all_stopping = is_stopping ? 1 : 0;
    MPI_Request request = MPI_REQUEST_NULL;
    int status = MPI_Iallreduce(MPI_IN_PLACE, &all_stopping, 1, MPI_INT, MPI_MIN, ranks, &request);
    for (int done = 0; status == MPI_SUCCESS && !has_lost; pause_briefly()) {
      status = MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      if (status == MPI_SUCCESS && done != 0) return true;
    }
    has_lost = true;
    return false;
  }

  void beat() {
    while (meet()) {
      ++meetings;
      if (all_stopping != 0) {
        has_stopped = true;
        return;
      }
      const auto next = std::chrono::steady_clock::now() + std::min(timeout / 4, Seconds(1));
      while (!is_stopping && std::chrono::steady_clock::now() < next) pause_briefly();
    }
  }

  void keep_time() {
    Seconds silence(0);
    for (uint64_t seen = 0; !has_lost;) {
      if (has_ended) return;
      const auto before = std::chrono::steady_clock::now();
      pause_briefly();
      // The time for which the whole job was suspended does not count.
      silence += std::min<Seconds>(std::chrono::steady_clock::now() - before, Seconds(0.25));
      if (const uint64_t now = meetings; std::exchange(seen, now) != now) silence = Seconds(0);
      if (silence > timeout) has_lost = true;
    }
    std::this_thread::sleep_for(std::chrono::seconds(grace_seconds));
    log(LogLevel::error, "Ending this process, since ", cause());
    std::_Exit(EXIT_FAILURE);
  }

  std::string cause() const {
    return concat("a rank or its link is lost: it has failed, or given no sign of life for ",
                  timeout.count(), " seconds. Start the job again to resume from a checkpoint.");
  }

  const Seconds timeout;
  MPI_Comm ranks = MPI_COMM_NULL;
  int all_stopping = 0;
  std::atomic<uint64_t> meetings = 0;
  std::atomic<bool> is_stopping = false, has_stopped = false, has_lost = false, has_ended = false;
};

Watchdog::Watchdog(MPI_Comm ranks, double timeout_seconds)
    : state_(std::make_shared<State>(timeout_seconds)) {
  MPI_Comm_dup(ranks, &state_->ranks);
  heart_ = std::thread(&State::beat, state_);
  timer_ = std::thread(&State::keep_time, state_);
}

// After a loss either thread may be in no state to be joined. The process is about to end.
Watchdog::~Watchdog() {
  state_->has_ended = true;
  for (std::thread* thread : {&heart_, &timer_}) has_lost() ? thread->detach() : thread->join();
}

bool Watchdog::has_lost() const { return state_->has_lost; }
void Watchdog::declare_lost() { state_->has_lost = true; }
std::string Watchdog::cause() const { return state_->cause(); }

void Watchdog::stop() {
  state_->is_stopping = true;
  while (!state_->has_stopped && !has_lost()) pause_briefly();
  if (!has_lost()) MPI_Comm_free(&state_->ranks);
}

}  // namespace thaw::detail
