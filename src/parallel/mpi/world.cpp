// All that thaw asks of MPI.
#include <algorithm>
#include <climits>
#include <cstdlib>
#include <thread>

#include <ATen/Parallel.h>
#include <mpi.h>
#include <unistd.h>

#include <thaw/parallel/world.h>

#include "core/messages.h"
#include "train/checkpoint/transport.h"

namespace thaw::detail {
namespace {

/// The callers of a rank whose World is being destroyed, and of one that gives up.
constexpr std::string_view has_ended;
constexpr std::string_view gives_up = "Ranks::give_up";

/// MPI counts in an int.
constexpr int64_t max_message_elements = int64_t{1} << 30;

std::string describe_doing(int rank, std::string_view caller) {
  return concat("rank ", rank, caller == has_ended ? " has ended" : " is in ", caller,
                caller.ends_with("all_gather") ? " (which a Checkpointer calls)" : "");
}

/// What std::exit would leave undestroyed. mpiexec would then stop the other ranks without a word.
thread_local Communicator* undestroyed = nullptr;
pid_t owner = 0;  // A forked child is no rank.

}  // namespace

class Communicator final : public Transport {
 public:
  Communicator() {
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
    MPI_Comm_rank(ranks_, &rank);
    MPI_Comm_size(ranks_, &size);

    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_size(machine, &local_size);
    MPI_Comm_free(&machine);

    undestroyed = this;
    owner = getpid();
    std::atexit([] {
      if (undestroyed && getpid() == owner) undestroyed->leave();
    });
  }

  ~Communicator() override { leave(); }

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  std::vector<std::string> exchange(std::string_view caller, std::string_view bytes) override {
    if (failure_) fail(caller, *failure_);
    const auto headers = gather_headers(caller, bytes.size());
    const auto first_rank = [&](auto is_it) {
      return static_cast<int>(std::ranges::find_if(headers, is_it, &Header::caller) -
                              headers.begin());
    };
    const int failed = first_rank([](const char* doing) { return doing == gives_up; });
    const int ended = first_rank([](const char* doing) { return doing == has_ended; });
    const int other = first_rank([&](const char* doing) { return doing != caller; });
    if (failed == size && other == size) return gather_bytes(caller, headers, bytes);

    reporter_ = first_rank([](const char* doing) { return doing != has_ended; });
    if (failed < size && ended == size) {
      failure_ = gather_bytes(caller, headers, bytes)[failed];
    } else if (caller == gives_up) {
      reporter_ = rank;  // No other rank can be told the cause.
      failure_ = bytes;
    } else {
      failure_ = concat("the ranks are out of step: ", describe_doing(rank, caller), " while ",
                        describe_doing(other, headers[other].caller), ".");
    }
    fail(caller, *failure_);
  }

  std::optional<std::string> give_up(std::string_view cause) override {
    try {
      exchange(gives_up, rank == 0 ? std::string(cause) : concat("rank ", rank, ": ", cause));
    } catch (const Error&) {
      if (rank == reporter_) return failure_;
    }
    return std::nullopt;
  }

  void transfer(c10::function_ref<void()> moves) const override {
    try {
      moves();
    } catch (const std::exception& error) {
      log(LogLevel::error, "Rank ", rank, " failed in the middle of an exchange: ", error.what());
      undestroyed = nullptr;
      MPI_Abort(ranks_, 1);
    }
  }

  void sum(const at::Tensor& flat) const override {
    const auto type = flat.scalar_type() == at::kDouble ? MPI_DOUBLE : MPI_FLOAT;
    for (const auto& part : flat.split(max_message_elements)) {
      MPI_Allreduce(MPI_IN_PLACE, part.data_ptr(), static_cast<int>(part.numel()), type, MPI_SUM,
                    ranks_);
    }
  }

  void broadcast(const at::Tensor& flat) const override {
    for (const auto& part : flat.split(max_message_elements / flat.element_size())) {
      MPI_Bcast(part.data_ptr(), static_cast<int>(part.nbytes()), MPI_BYTE, 0, ranks_);
    }
  }

 private:
  /// What a rank is doing, and how much it is about to send.
  struct Header {
    char caller[56];
    int64_t bytes;
  };

  /// Tells the other ranks that this one has ended. Does nothing the second time.
  void leave() {
    if (undestroyed == this) undestroyed = nullptr;
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized || ranks_ == MPI_COMM_NULL) return;
    if (!failure_) gather_headers(has_ended, 0);
    MPI_Comm_free(&ranks_);
    if (started_mpi_) MPI_Finalize();
  }

  std::vector<Header> gather_headers(std::string_view caller, size_t bytes) const {
    Header own{.bytes = static_cast<int64_t>(bytes)};
    caller.copy(own.caller, sizeof(own.caller) - 1);
    std::vector<Header> all(size);
    MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE, ranks_);
    return all;
  }

  std::vector<std::string> gather_bytes(std::string_view caller, const std::vector<Header>& headers,
                                        std::string_view bytes) const {
    std::vector<int> counts;
    std::vector<int> starts;
    int64_t total = 0;
    for (const auto& header : headers) {
      starts.push_back(static_cast<int>(total));
      counts.push_back(static_cast<int>(header.bytes));
      total += header.bytes;
    }
    if (total > INT_MAX)
      fail(caller, "the ranks gave ", with_commas(total), " bytes; the limit is 2 GiB.");
    std::string joined(total, '\0');
    MPI_Allgatherv(bytes.data(), counts[rank], MPI_BYTE, joined.data(), counts.data(),
                   starts.data(), MPI_BYTE, ranks_);
    std::vector<std::string> messages(size);
    for (int i = 0; i < size; ++i) messages[i] = joined.substr(starts[i], counts[i]);
    return messages;
  }

  bool started_mpi_ = false;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  /// Why the ranks can exchange nothing more, if so.
  std::optional<std::string> failure_;
  /// The rank that prints it: the first that has not ended.
  int reporter_ = 0;
};

}  // namespace thaw::detail

namespace thaw::parallel {

World::World(const WorldOptions& options)
    : communicator_(std::make_unique<detail::Communicator>()) {
  const int neighbours = communicator_->local_size;
  if (options.share_cores && neighbours > 1 && !std::getenv("OMP_NUM_THREADS")) {
    const int cores = static_cast<int>(std::thread::hardware_concurrency()) / neighbours;
    at::set_num_threads(std::clamp(cores, 1, at::get_num_threads()));
  }
}

World::~World() = default;

int World::rank() const { return communicator_->rank; }
int World::size() const { return communicator_->size; }
detail::Transport* World::transport() const { return communicator_.get(); }

std::vector<std::string> World::all_gather(std::string_view bytes) const {
  return communicator_->exchange("parallel::World::all_gather", bytes);
}

}  // namespace thaw::parallel
