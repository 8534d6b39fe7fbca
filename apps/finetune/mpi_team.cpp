// The Team that mpiexec starts: thaw::parallel, and one error message for all processes.
#include <algorithm>
#include <optional>
#include <stdexcept>

#include <ATen/DeviceAccelerator.h>
#include <nlohmann/json.hpp>

#include <thaw/core/error.h>
#include <thaw/parallel.h>

#include "team.h"

namespace finetune {

namespace {

class MpiTeam final : public Team {
 public:
  int rank() const override { return world_.rank(); }
  int size() const override { return world_.size(); }

  /// Throws the error of a process that has come to report one instead.
  std::vector<std::string> all_gather(std::string_view bytes) const override {
    auto messages = exchange(ordinary, bytes);
    if (failure_) throw std::runtime_error(*failure_);
    return messages;
  }

  c10::Device own_device(c10::Device device) const override {
    if (device.has_index() || at::getAccelerator() != device.type()) return device;
    const int devices = std::max<int>(1, at::accelerator::deviceCount());
    return {device.type(), static_cast<c10::DeviceIndex>(world_.local_rank() % devices)};
  }

  void connect(const Arguments& arguments, const Settings& settings, const thaw::ModuleRef& model,
               const thaw::Freezer& freezer) override {
    nlohmann::json own = settings;
    const auto& every = arguments.checkpoint_every;  // All save together.
    own["--checkpoint-every"] = every ? std::to_string(*every) : "not given";
    const auto all = all_gather(own.dump());
    const auto read = [&](int rank) { return nlohmann::json::parse(all[rank]).get<Settings>(); };
    for (int rank = 1; rank < size(); ++rank) {
      if (const auto changes = list_changes(read(0), read(rank), ", and there ");
          !changes.empty()) {
        throw std::runtime_error("the data or the settings differ on rank " + std::to_string(rank) +
                                 ":" + changes);
      }
    }
    parallel_.emplace(world_, model, thaw::parallel::DataParallelOptions{.freezer = &freezer});
  }

  std::vector<size_t> share(const std::vector<size_t>& rows) const override {
    return world_.share(rows);
  }

  void average_gradients(size_t examples) const override {
    parallel_.value().average_gradients(static_cast<double>(examples));
  }

  double mean(double value, size_t examples) const override {
    return world_.mean(value, static_cast<double>(examples));
  }

  int max(int value) const override {
    for (const auto& other : all_gather(std::to_string(value))) {
      value = std::max(value, std::stoi(other));
    }
    return value;
  }

  void report_failure(const std::string& message) const override {
    try {
      if (!failure_) exchange(failed, message);
      if (leads()) Team::report_failure(failure_.value());
    } catch (const thaw::Error&) {  // The others are in the middle of a step, and cannot be told.
      Team::report_failure(from_rank(rank(), message));
    }
  }

 private:
  static constexpr char ordinary = '+';
  static constexpr char failed = '!';

  static std::string from_rank(int rank, const std::string& message) {
    return rank == 0 ? message : "rank " + std::to_string(rank) + ": " + message;
  }

  /// Notes the first failure among the messages.
  std::vector<std::string> exchange(char kind, std::string_view bytes) const {
    auto messages = world_.all_gather(kind + std::string(bytes));
    for (int rank = 0; rank < size(); ++rank) {
      const bool is_failure = messages[rank].front() == failed;
      messages[rank].erase(0, 1);
      if (is_failure && !failure_) failure_ = from_rank(rank, messages[rank]);
    }
    return messages;
  }

  thaw::parallel::World world_;
  std::optional<thaw::parallel::DataParallel> parallel_;
  mutable std::optional<std::string> failure_;
};

}  // namespace

std::unique_ptr<Team> join_mpi_team() { return std::make_unique<MpiTeam>(); }

}  // namespace finetune
