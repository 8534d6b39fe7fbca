// All that thaw asks of MPI.
#pragma once

#include <mpi.h>

#include "train/checkpoint/transport.h"

namespace thaw::detail {

class Communicator final : public Transport {
 public:
  Communicator();
  ~Communicator() override;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  std::vector<std::string> exchange(std::string_view caller, std::string_view bytes) override;
  std::optional<std::string> give_up(std::string_view cause) override;
  void transfer(c10::function_ref<void()> moves) const override;
  void sum(const at::Tensor& flat) const override;
  void broadcast(const at::Tensor& flat) const override;

 private:
  /// What a rank is doing, and how much it is about to send.
  struct Header {
    char caller[56];
    int64_t bytes;
  };

  /// Tells the other ranks that this one has ended. Does nothing the second time.
  void leave();
  std::vector<Header> gather_headers(std::string_view caller, size_t bytes) const;
  std::vector<std::string> gather_bytes(std::string_view caller, const std::vector<Header>& headers,
                                        std::string_view bytes) const;

  bool started_mpi_ = false;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  /// Why the ranks can exchange nothing more, if so.
  std::optional<std::string> failure_;
  /// The rank that prints it: the first that has not ended.
  int reporter_ = 0;
};

}  // namespace thaw::detail
