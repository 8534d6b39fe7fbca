// All that thaw asks of MPI.
#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <thread>

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <thaw/parallel/world.h>

#include "core/launcher.h"
#include "core/messages.h"
#include "parallel/mpi/cores.h"
#include "parallel/mpi/watchdog.h"
#include "train/checkpoint/transport.h"

namespace thaw::detail {
namespace {

/// The callers of a rank whose World is being destroyed, and of one that gives up.
constexpr std::string_view has_ended;
constexpr std::string_view gives_up = "Ranks::give_up";

/// MPI counts in an int.
void for_each_part(const at::Tensor& flat, c10::function_ref<void(void*, int bytes)> send) {
  constexpr size_t most = size_t{1} << 30;
  for (size_t first = 0; first < flat.nbytes(); first += most) {
    send(static_cast<char*>(flat.data_ptr()) + first,
         static_cast<int>(std::min(most, flat.nbytes() - first)));
  }
}

std::string describe_doing(int rank, std::string_view caller) {
  return concat("rank ", rank, caller == has_ended ? " has ended" : " is in ", caller,
                caller.ends_with("all_gather") ? " (which a Checkpointer calls)" : "");
}

constexpr std::string_view the_world = "parallel::World";

/// MPICH and Open MPI both answer this, though it is not in the standard.
bool mpi_takes_cuda() {
  const auto ask = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  return ask != nullptr && ask() != 0;
}

/// What std::exit would leave undestroyed. mpiexec would then stop the other ranks without a word.
thread_local Communicator* undestroyed = nullptr;
pid_t owner = 0;  // A forked child is no rank.

}  // namespace

class Communicator final : public Transport {
 public:
  explicit Communicator(const parallel::WorldOptions& options)
      : device_buffers_(options.device_buffers) {
    if (!(options.link_timeout_seconds >= 1)) {
      fail(the_world, "link_timeout_seconds is ", options.link_timeout_seconds,
           "; it must be at least 1.");
    }
    int initialized = 0;
    int finalized = 0;
    int threads = MPI_THREAD_SINGLE;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (finalized) fail(the_world, "MPI has ended and cannot start again. Make one World.");
    if (!initialized) {
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threads);
      started_mpi_ = true;
    }
    MPI_Query_thread(&threads);
    serves_any_thread = threads >= MPI_THREAD_SERIALIZED;
    // A copy, so that the program's own messages never mix with these.
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(ranks_, &rank);
    MPI_Comm_size(ranks_, &size);

    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_size(machine, &local_size);
    cores = own_share_of_cores(machine);
    MPI_Comm_free(&machine);

    // On one machine there is no link to lose, and the launcher sees a rank die.
    if (local_size < size && threads == MPI_THREAD_MULTIPLE) {
      MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN);
      watchdog_ = std::make_unique<Watchdog>(ranks_, options.link_timeout_seconds);
      leave_before_finalize();
    } else if (local_size < size && rank == 0) {
      log(LogLevel::warning, "MPI was started without MPI_THREAD_MULTIPLE, so a lost link will ",
          "hang this job. Ask MPI_Init_thread for it, or let the World start MPI.");
    }

    undestroyed = this;
    owner = getpid();
    std::atexit([] {
      if (undestroyed && getpid() == owner) undestroyed->leave();
    });
  }

  ~Communicator() override {
    leave();
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (!finalized && finalize_key_ != MPI_KEYVAL_INVALID) {
      MPI_Comm_delete_attr(MPI_COMM_SELF, finalize_key_);
    }
  }

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  std::vector<std::string> exchange(std::string_view caller, std::string_view bytes) override {
    if (is_in_backward) fail(caller, "the ranks are busy with DataParallel::backward.");
    if (failure_) fail(caller, *failure_);
    check(MPI_SUCCESS);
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
      if (is_cut_off()) return concat("rank ", rank, ": ", cause);
      if (rank == reporter_) return failure_;
    }
    return std::nullopt;
  }

  void transfer(c10::function_ref<void()> moves) const override {
    try {
      moves();
    } catch (const std::exception& error) {
      if (is_cut_off()) throw;
      log(LogLevel::error, "Rank ", rank, " failed in the middle of an exchange: ", error.what());
      undestroyed = nullptr;
      MPI_Abort(ranks_, 1);
    }
  }

  void sum(const at::Tensor& flat) const override {
    const c10::DeviceGuard device(flat.device());
    const auto type = flat.scalar_type() == at::kDouble ? MPI_DOUBLE : MPI_FLOAT;
    const bool blocks = meet_with(flat);
    for_each_part(flat, [&](void* values, int bytes) {
      const int count = bytes / static_cast<int>(flat.element_size());
      if (blocks) return check(MPI_Allreduce(MPI_IN_PLACE, values, count, type, MPI_SUM, ranks_));
      await(Waiting::for_data, MPI_Iallreduce, MPI_IN_PLACE, values, count, type, MPI_SUM);
    });
  }

  void broadcast(const at::Tensor& flat) const override {
    const c10::DeviceGuard device(flat.device());
    const bool blocks = meet_with(flat);
    for_each_part(flat, [&](void* values, int bytes) {
      if (blocks) return check(MPI_Bcast(values, bytes, MPI_BYTE, 0, ranks_));
      await(Waiting::for_data, MPI_Ibcast, values, bytes, MPI_BYTE, 0);
    });
  }

  bool takes(at::Device device) const override {
    return device.is_cpu() || device_buffers_.value_or(device.is_cuda() && mpi_takes_cuda());
  }

  /// This rank's share of its machine.
  int cores = 1;

 private:
  /// What a rank is doing, and how much it is about to send.
  struct Header {
    char caller[56];
    int64_t bytes;
  };

  enum class Waiting { for_ranks, for_data };

  bool is_cut_off() const { return watchdog_ && watchdog_->has_lost(); }

  /// After a loss no call of MPI's is made again, so none touches the memory of one that was left.
  void check(int status) const {
    if (status != MPI_SUCCESS) watchdog_->declare_lost();  // Without one, MPI's errors are fatal.
    if (is_cut_off()) fail(the_world, watchdog_->cause());
  }

  /// Makes a collective call that does not block, and waits for its end. MPI moves data only while
  /// it is asked, but asking takes a core from a rank that computes.
  template <class Start, class... Arguments>
  void await(Waiting waiting, Start start, Arguments... arguments) const {
    using namespace std::chrono_literals;
    MPI_Request request = MPI_REQUEST_NULL;
    check(start(arguments..., ranks_, &request));
    const auto began = std::chrono::steady_clock::now();
    for (int done = 0, asked = 1;; ++asked) {
      check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
      if (done != 0) return;
      if (asked % 16 != 0) continue;
      const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - began;
      if (waiting == Waiting::for_ranks && (is_in_backward || waited > 20ms)) {
        std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 32, 1ms));
      } else if (is_in_backward) {
        std::this_thread::sleep_for(100us);
      } else {
        std::this_thread::yield();
      }
    }
  }

  /// For a program that ends MPI itself while this lives. MPI_COMM_SELF is the first to go then.
  void leave_before_finalize() {
    const auto on_delete = [](MPI_Comm, int, void* self, void*) {
      auto& communicator = *static_cast<Communicator*>(self);
      communicator.started_mpi_ = false;
      communicator.leave();
      return int{MPI_SUCCESS};
    };
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &finalize_key_, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key_, this);
  }

  /// Waits for all ranks, and returns whether any has a device's memory to send. Some MPIs take
  /// that only in their blocking calls, which all ranks must then make.
  bool meet_with(const at::Tensor& flat) const {
    int is_on_device = flat.is_cpu() ? 0 : 1;
    await(Waiting::for_ranks, MPI_Iallreduce, MPI_IN_PLACE, &is_on_device, 1, MPI_INT, MPI_MAX);
    return is_on_device != 0;
  }

  /// Tells the other ranks that this one has ended. Does nothing the second time.
  void leave() {
    if (undestroyed == this) undestroyed = nullptr;
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized || ranks_ == MPI_COMM_NULL || is_cut_off()) return;
    try {
      if (!failure_) gather_headers(has_ended, 0);
    } catch (const Error& error) {
      log(LogLevel::error, error.what());
    }
    if (watchdog_) watchdog_->stop();
    if (is_cut_off()) return;
    MPI_Comm_free(&ranks_);
    if (started_mpi_) MPI_Finalize();
    watchdog_.reset();
  }

  std::vector<Header> gather_headers(std::string_view caller, size_t bytes) const {
    Header own{.bytes = static_cast<int64_t>(bytes)};
    caller.copy(own.caller, sizeof(own.caller) - 1);
    std::vector<Header> all(size);
    constexpr int each = sizeof(Header);
    await(Waiting::for_ranks, MPI_Iallgather, &own, each, MPI_BYTE, all.data(), each, MPI_BYTE);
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
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): counts[rank] is its size.
    await(Waiting::for_data, MPI_Iallgatherv, bytes.data(), counts[rank], MPI_BYTE, joined.data(),
          counts.data(), starts.data(), MPI_BYTE);
    std::vector<std::string> messages(size);
    for (int i = 0; i < size; ++i) messages[i] = joined.substr(starts[i], counts[i]);
    return messages;
  }

  std::optional<bool> device_buffers_;
  bool started_mpi_ = false;
  std::unique_ptr<Watchdog> watchdog_;
  int finalize_key_ = MPI_KEYVAL_INVALID;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  /// Why the ranks can exchange nothing more, if so.
  std::optional<std::string> failure_;
  /// The rank that prints it: the first that has not ended.
  int reporter_ = 0;
};

}  // namespace thaw::detail

namespace thaw::parallel {

World::World(const WorldOptions& options)
    : communicator_(std::make_unique<detail::Communicator>(options)) {
  // Under a launcher libtorch's own count says nothing: MKL makes it 1.
  if (options.share_cores && (size() > 1 || detail::has_launcher()) &&
      !std::getenv("OMP_NUM_THREADS") && !std::getenv("MKL_NUM_THREADS")) {
    at::set_num_threads(communicator_->cores);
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
