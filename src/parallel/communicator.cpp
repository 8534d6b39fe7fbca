#include "parallel/communicator.h"

#include <climits>
#include <cmath>
#include <cstdlib>

#include <unistd.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

/// What a rank's World says when it is destroyed.
constexpr std::string_view farewell;

/// MPI counts in an int.
constexpr int64_t max_message_elements = int64_t{1} << 30;

std::string describe_doing(int rank, std::string_view caller) {
  return concat("rank ", rank, caller == farewell ? " has ended" : " is in ", caller,
                caller.ends_with("all_gather") ? " (which a Checkpointer calls)" : "");
}

/// What std::exit would leave undestroyed. mpiexec would then stop the other ranks without a word.
thread_local Communicator* undestroyed = nullptr;
pid_t owner = 0;  // A forked child is no rank.

}  // namespace

Communicator::Communicator() {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (finalized) fail("parallel::World", "MPI has ended and cannot start again. Make one World.");
  if (!initialized) {
    int granted = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &granted);
    started_mpi_ = true;
  }
  // A copy, so that the program's own messages never mix with these.
  MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
  MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(ranks_, &rank_);
  MPI_Comm_size(ranks_, &size_);

  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &local_rank_);
  MPI_Comm_size(machine, &local_size_);
  MPI_Comm_free(&machine);

  undestroyed = this;
  owner = getpid();
  std::atexit([] {
    if (undestroyed && getpid() == owner) undestroyed->leave();
  });
}

Communicator::~Communicator() { leave(); }

void Communicator::leave() {
  if (undestroyed == this) undestroyed = nullptr;
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized || ranks_ == MPI_COMM_NULL) return;
  if (quarrel_.empty()) greet(farewell, 0);
  MPI_Comm_free(&ranks_);
  if (started_mpi_) MPI_Finalize();
}

std::vector<Communicator::Greeting> Communicator::greet(std::string_view caller,
                                                        size_t bytes) const {
  Greeting own{.bytes = static_cast<int64_t>(bytes)};
  caller.copy(own.caller, sizeof(own.caller) - 1);
  std::vector<Greeting> all(size_);
  MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE, ranks_);
  return all;
}

std::vector<std::string> Communicator::meet(std::string_view caller, std::string_view bytes) {
  if (!quarrel_.empty()) fail(caller, quarrel_);
  const auto greetings = greet(caller, bytes.size());
  for (int rank = 0; rank < size_; ++rank) {
    if (greetings[rank].caller == caller) continue;
    quarrel_ = concat("the ranks are out of step: ", describe_doing(rank_, caller), " while ",
                      describe_doing(rank, greetings[rank].caller), ".");
    fail(caller, quarrel_);
  }

  std::vector<int> counts;
  std::vector<int> starts;
  int64_t total = 0;
  for (const auto& greeting : greetings) {
    starts.push_back(static_cast<int>(total));
    counts.push_back(static_cast<int>(greeting.bytes));
    total += greeting.bytes;
  }
  if (total > INT_MAX)
    fail(caller, "the ranks gave ", with_commas(total), " bytes; the limit is 2 GiB.");
  std::string joined(total, '\0');
  MPI_Allgatherv(bytes.data(), counts[rank_], MPI_BYTE, joined.data(), counts.data(), starts.data(),
                 MPI_BYTE, ranks_);
  std::vector<std::string> messages(size_);
  for (int rank = 0; rank < size_; ++rank)
    messages[rank] = joined.substr(starts[rank], counts[rank]);
  return messages;
}

void Communicator::transfer(c10::function_ref<void()> moves) const {
  try {
    moves();
  } catch (const std::exception& error) {
    log(LogLevel::error, "Rank ", rank_, " failed in the middle of an exchange: ", error.what());
    undestroyed = nullptr;
    MPI_Abort(ranks_, 1);
  }
}

void Communicator::sum(const at::Tensor& flat) const {
  const auto type = flat.scalar_type() == at::kDouble ? MPI_DOUBLE : MPI_FLOAT;
  for (const auto& part : flat.split(max_message_elements)) {
    MPI_Allreduce(MPI_IN_PLACE, part.data_ptr(), static_cast<int>(part.numel()), type, MPI_SUM,
                  ranks_);
  }
}

void Communicator::broadcast(const at::Tensor& flat) const {
  for (const auto& part : flat.split(max_message_elements / flat.element_size())) {
    MPI_Bcast(part.data_ptr(), static_cast<int>(part.nbytes()), MPI_BYTE, 0, ranks_);
  }
}

std::vector<double> normalize_weights(std::string_view caller, std::vector<double> weights) {
  double total = 0;
  for (size_t rank = 0; rank < weights.size(); ++rank) {
    if (!std::isfinite(weights[rank]) || weights[rank] < 0) {
      fail(caller, "the weight of rank ", rank, " is ", weights[rank],
           "; it must be finite and not negative.");
    }
    total += weights[rank];
  }
  if (total == 0) fail(caller, "the weight of every rank is 0.");
  for (double& weight : weights) weight /= total;
  return weights;
}

}  // namespace thaw::detail
