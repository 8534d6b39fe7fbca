#include <algorithm>
#include <map>

#include <ATen/Context.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/ScopeExit.h>

#include <thaw/freeze/freezer.h>
#include <thaw/parallel/data_parallel.h>
#include <thaw/random/state.h>

#include "compat/tensor.h"
#include "core/messages.h"
#include "parallel/agreement.h"
#include "parallel/overlapped_sum.h"
#include "random/generators.h"

namespace thaw::parallel {
namespace {

using detail::fail;
using detail::ModelTensors;
using detail::StepReport;
using detail::StepReports;
using detail::Transport;

/// A seed for this rank, if `generator` is in the state of a lower rank's. Those that already
/// differ, as after a resume, are left alone.
std::optional<uint64_t> separate_seed(std::string_view caller, Transport& ranks,
                                      const at::Generator& generator) {
  const at::Tensor state = detail::get_states({generator}).front();
  const auto seed =
      derive_seed(0, {static_cast<const char*>(state.const_data_ptr()), state.nbytes()});
  const auto seeds = ranks.exchange(caller, std::to_string(seed));
  if (std::ranges::find(seeds, seeds[ranks.rank]) - seeds.begin() == ranks.rank) return {};
  return derive_seed(seed, "dropout", ranks.rank);
}

void separate_default_generators(std::string_view caller, Transport& ranks, at::Device device) {
  const auto& all = detail::default_generators();
  if (const auto seed = separate_seed(caller, ranks, all.front())) {
    detail::seed_generators(all, *seed);
  }
  // Ranks that have drawn differently on the CPU may still be alike on their GPUs.
  const bool has_own = device.type() == all.back().device().type();
  const at::Generator& own = all[has_own ? detail::generator_index(caller, device) : 0];
  if (const auto seed = separate_seed(caller, ranks, own)) detail::seed_generators({own}, *seed);
}

/// Tells whether a backward pass has run since gradients were last averaged.
struct LastStep {
  void add(const at::Tensor& gradient) {
    if (!gradient.defined() || !gradient.has_storage()) return;
    stamps.insert_or_assign(detail::memory_of(gradient), detail::VersionMark(gradient));
  }

  /// False for one that was added and has since been left alone, or only been set to zero.
  bool is_new(const at::Tensor& gradient) const {
    if (!gradient.defined() || !gradient.has_storage()) return gradient.defined();
    const auto found = stamps.find(detail::memory_of(gradient));
    // Where that tensor is gone, its memory has been used for another.
    if (found == stamps.end() || found->second.tensor_is_gone()) return true;
    const int64_t writes = found->second.changes_since();
    return writes > 1 || (writes == 1 && gradient.any().item<bool>());
  }

  std::map<detail::WeakMemory, detail::VersionMark> stamps;
};

/// The parameters that some rank has a gradient for, by how they travel.
struct UsedParameters {
  UsedParameters(const ModelTensors& tensors, const StepReports& reports, int64_t bucket_bytes) {
    for (size_t i = 0; i < tensors.parameters().size(); ++i) {
      const auto& entry = tensors.parameters()[i];
      if (!reports.is_used_anywhere(i) || entry.tensor.numel() == 0) continue;
      // Agreeing on the rows takes a message, which a table that fits in one does not repay.
      const bool by_row = entry.is_table && std::cmp_greater(entry.tensor.nbytes(), bucket_bytes);
      (by_row ? tables : whole).push_back(entry.tensor);
    }
  }

  std::vector<at::Tensor> whole, tables;
};

std::vector<at::Tensor> gradients_of(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> gradients;
  gradients.reserve(parameters.size());
  for (const at::Tensor& parameter : parameters) gradients.push_back(parameter.grad().detach());
  return gradients;
}

/// Leaves a dense gradient on each parameter that any rank used, and none on the others.
void make_dense(const ModelTensors& tensors, const StepReports& reports) {
  for (size_t i = 0; i < tensors.parameters().size(); ++i) {
    const at::Tensor& parameter = tensors.parameters()[i].tensor;
    at::Tensor& gradient = parameter.mutable_grad();
    if (reports.is_used_anywhere(i)) {
      gradient = reports.is_used_here(i) ? gradient.to_dense() : at::zeros_like(parameter);
    } else if (parameter.requires_grad()) {
      gradient.reset();
    }
  }
}

/// When each of `parameters` will have arrived on all ranks.
std::vector<size_t> turns_of(const std::vector<at::Tensor>& parameters, const ModelTensors& tensors,
                             const StepReports& reports) {
  std::vector<size_t> by_position(tensors.parameters().size()), turns;
  for (const StepReport& report : reports.all()) {
    for (size_t turn = 0; const size_t position : report.arriving) {
      by_position[position] = std::max(by_position[position], ++turn);
    }
  }
  turns.reserve(parameters.size());
  for (const auto& each : parameters)
    turns.push_back(by_position[tensors.position_of(each).value()]);
  return turns;
}

std::string cause_of(const std::exception_ptr& failure) try {
  std::rethrow_exception(failure);
} catch (const c10::Error& error) {
  return error.what_without_backtrace();
} catch (const std::exception& error) {
  return error.what();
} catch (...) {
  return "an exception of an unknown type";
}

}  // namespace

class DataParallel::Impl {
 public:
  Impl(const Ranks& world, StoredModuleRef model, const DataParallelOptions& options)
      : ranks_(world.size() > 1 ? Transport::of(world) : nullptr),
        world_lifetime_(watch_lifetime(world)),
        model_(std::move(model)),
        options_(options),
        tensors_(model_) {
    constexpr auto caller = "parallel::DataParallel";
    if (world.size() > 1) {
      if (!ranks_) fail(caller, "these Ranks cannot exchange tensors. Give it a World.");
      check_same(caller, *ranks_, "the model", tensors_.description());
      check_same(caller, *ranks_, "the schedule", options.freezer ? options.freezer->table() : "");
      check_same(caller, *ranks_, "the options",
                 detail::concat("bucket_bytes ", options.bucket_bytes, "\nsync_buffers ",
                                options.sync_buffers));
    }
    if (options.bucket_bytes < 1) {
      fail(caller, "bucket_bytes is ", options.bucket_bytes, "; it must be at least 1.");
    }
    std::vector<at::Tensor> all;
    for (const auto& entry : tensors_.parameters()) {
      if (entry.tensor.is_complex()) {
        fail(caller, detail::quote(entry.name), " is complex, which is not supported.");
      }
      all.push_back(entry.tensor);
    }
    for (const auto& entry : tensors_.buffers()) all.push_back(entry.tensor);
    if (!ranks_) return;
    separate_default_generators(caller, *ranks_, device_of(model_));
    ranks_->transfer([&] { detail::broadcast_tensors(*ranks_, all, options.bucket_bytes); });
  }

  int64_t average(std::optional<double> weight) {
    constexpr auto caller = "parallel::DataParallel::average_gradients";
    const bool lacks_weight = begin_step(caller, weight);
    StepReport own = report_after_backward(weight);
    own.lacks_weight = lacks_weight;
    return finish(StepReports(caller, ranks_, tensors_, std::move(own)), /*has_summed=*/false);
  }

  int64_t backward(const at::Tensor& loss, std::optional<double> weight) {
    constexpr auto caller = "parallel::DataParallel::backward";
    const bool lacks_weight = begin_step(caller, weight);
    detail::GradientArrivals arrivals(ranks_ ? loss : at::Tensor());
    std::vector<size_t> arriving;
    for (const at::Tensor& leaf : arrivals.leaves()) {
      if (const auto position = tensors_.position_of(leaf)) arriving.push_back(*position);
    }
    StepReport own = StepReport::of(tensors_, weight, std::move(arriving));
    own.lacks_weight = lacks_weight;
    const StepReports before(caller, ranks_, tensors_, std::move(own));
    if (!ranks_) {
      if (loss.defined()) loss.backward();
      return finish(StepReports(caller, ranks_, tensors_, report_after_backward(weight)), false);
    }

    // Between the CPUs of one machine, a message is only more work for the cores that compute. It
    // is least work afterwards, with one bucket that stays in the cache.
    const bool overlaps = ranks_->local_size < ranks_->size ||
                          !std::ranges::all_of(before.all(), &StepReport::is_on_cpu);
    const auto failure = overlaps ? run_overlapped(loss, arrivals, before) : run_plainly(loss);

    own = report_after_backward(weight);
    own.lacks_loss = !loss.defined();
    own.is_stale = !overlaps || overlap_->is_stale();
    if (failure)
      own.failure = detail::concat("rank ", ranks_->rank, " failed: ", cause_of(failure));
    const StepReports after(caller, ranks_, tensors_, std::move(own));
    if (failure) std::rethrow_exception(failure);
    for (const StepReport& report : after.all()) {
      if (!report.failure.empty()) fail(caller, report.failure);
    }
    return finish(after, std::ranges::none_of(after.all(), &StepReport::is_stale));
  }

 private:
  /// Returns whether the step needs a weight and has none.
  bool begin_step(std::string_view caller, std::optional<double> weight) {
    if (world_lifetime_.expired()) fail(caller, "the World or other Ranks has been destroyed.");
    model_.check_alive(caller);
    if (!tensors_.describes(model_)) {
      tensors_ = ModelTensors(model_);
      overlap_.reset();
    }
    return ranks_ && ranks_->shared_unevenly.exchange(false) && !weight;
  }

  /// These two return what the pass has thrown.
  std::exception_ptr run_plainly(const at::Tensor& loss) const {
    ranks_->is_in_backward = true;
    const auto done = c10::make_scope_exit([&] { ranks_->is_in_backward = false; });
    try {
      if (loss.defined()) loss.backward();
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }

  std::exception_ptr run_overlapped(const at::Tensor& loss, detail::GradientArrivals& arrivals,
                                    const StepReports& reports) {
    const auto expected = UsedParameters(tensors_, reports, options_.bucket_bytes).whole;
    if (!overlap_ || !overlap_->is_for(expected)) {
      ranks_->transfer([&] { overlap_.emplace(*ranks_, expected, options_.bucket_bytes); });
    }
    return overlap_->run({loss, arrivals, reports.share(), turns_of(expected, tensors_, reports)});
  }

  StepReport report_after_backward(std::optional<double> weight) const {
    StepReport own = StepReport::of(tensors_, weight);
    own.ran_backward = std::ranges::any_of(tensors_.parameters(), [&](const auto& entry) {
      return last_step_.is_new(entry.tensor.grad());
    });
    own.live_buffers = tensors_.live_buffers();
    if (ranks_) own.add_scales(tensors_);
    return own;
  }

  /// With `has_summed`, what `overlap_` holds is of the present gradients.
  int64_t finish(const StepReports& reports, bool has_summed) {
    reports.check_ran_backward();
    int64_t bytes = 0;
    if (ranks_) {
      reports.agree_on_scales();
      const int64_t size = options_.bucket_bytes;
      const UsedParameters used(tensors_, reports, size);
      std::vector<at::Tensor> buffers;
      for (const size_t i : reports.all().front().live_buffers) {
        if (options_.sync_buffers) buffers.push_back(tensors_.buffers()[i].tensor);
      }
      ranks_->transfer([&] {
        make_dense(tensors_, reports);
        bytes = has_summed && overlap_.value().is_for(used.whole)
                    ? overlap_.value().deliver()
                    : detail::sum_tensors(*ranks_, gradients_of(used.whole), reports.share(), size);
        bytes += detail::sum_rows_in_use(*ranks_, gradients_of(used.tables), reports.share(), size);
        bytes += detail::broadcast_tensors(*ranks_, buffers, size);
      });
    }
    last_step_.stamps.clear();
    for (const auto& entry : tensors_.parameters()) last_step_.add(entry.tensor.grad());
    return bytes;
  }

  Transport* ranks_;  // Null for one process.
  std::weak_ptr<const void> world_lifetime_;
  StoredModuleRef model_;
  DataParallelOptions options_;
  ModelTensors tensors_;
  std::optional<detail::OverlappedSum> overlap_;
  LastStep last_step_;
};

DataParallel::DataParallel(const Ranks& world, const StoredModuleRef& model,
                           const DataParallelOptions& options)
    : impl_(std::make_shared<Impl>(world, model, options)) {}

int64_t DataParallel::average_gradients(std::optional<double> weight) const {
  return impl_->average(weight);
}

int64_t DataParallel::backward(const at::Tensor& loss, std::optional<double> weight) const {
  return impl_->backward(loss, weight);
}

}  // namespace thaw::parallel
