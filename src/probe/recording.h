// What a probe has captured in one forward.
#pragma once

#include <exception>
#include <mutex>

#include <thaw/probe/probe.h>

namespace thaw::detail {

/// One call of one module.
class Capture {
 public:
  /// If `options.reduce` throws, reading the capture throws the same.
  static std::shared_ptr<Capture> take(const at::Tensor& tensor, const ProbeOptions& options);

  at::Tensor value() const;
  /// Undefined until a backward has reached the tensor.
  at::Tensor gradient() const;
  bool gradient_is_exact() const;
  bool expects_gradient() const { return expects_gradient_; }
  const std::exception_ptr& failure() const { return failure_; }

 private:
  void keep(const at::Tensor& tensor, const ProbeOptions& options);

  at::Tensor copy_;
  // The model's own tensor, so that gradients can be taken with respect to the capture. The copy
  // stands in once it has been changed in place.
  at::Tensor original_;
  int64_t original_version_ = 0;
  std::exception_ptr failure_;
  bool expects_gradient_ = false;
  mutable std::mutex mutex_;  // Backward may run on another thread.
  at::Tensor gradient_;
  bool gradient_is_exact_ = true;
};

/// What is probed. It does not change once the probe is made.
struct ProbePlan {
  struct Target {
    std::string path;
    std::string blind_spot;
  };

  std::vector<Target> targets;
  std::vector<std::string> names;
  std::map<std::string, size_t, std::less<>> target_by_name;
  ProbeOptions options;
};

struct Recording {
  struct Calls {
    std::vector<std::shared_ptr<Capture>> captures;
    bool outside_forward = false;  // Only the latest call is here.
    int64_t time = 0;              // Of that call.
    bool is_mistaken = false;      // See find_mistaken_watches.
  };

  explicit Recording(std::shared_ptr<const ProbePlan> shared)
      : plan(std::move(shared)), targets(plan->targets.size()) {}

  std::shared_ptr<const ProbePlan> plan;
  std::vector<Calls> targets;
  size_t targets_seen = 0;
};

}  // namespace thaw::detail
