// Telling a machine that is cut off from one that is merely busy.
//
// Every rank has a thread that meets the others' about once a second, whatever the rank is doing. A
// second thread, which never calls MPI and so cannot be held up by it, times the meetings.
#pragma once

#include <memory>
#include <string>
#include <thread>

#include <mpi.h>

namespace thaw::detail {

class Watchdog {
 public:
  /// A process is ended this long after the loss, if it has not ended by itself.
  static constexpr int grace_seconds = 10;

  /// All of `ranks` make one. It needs MPI_THREAD_MULTIPLE.
  Watchdog(MPI_Comm ranks, double timeout_seconds);
  /// Until then it goes on timing, also after `stop`, since ending MPI needs the link too.
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  bool has_lost() const;
  /// For a call of MPI's that has failed.
  void declare_lost();
  std::string cause() const;

  /// Waits until all ranks have called it, or the link is lost. It then calls MPI no more.
  void stop();

 private:
  struct State;
  std::shared_ptr<State> state_;
  std::thread heart_, timer_;
};

}  // namespace thaw::detail
