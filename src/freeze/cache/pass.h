// One batch on its way through the frozen stages.
//
// A stage hands on deferred tensors, so the model's own code between and above the stages reads
// true values wherever it reads any. The last stage's are filled at once.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include <thaw/hooks/invocation.h>

#include "compat/host.h"
#include "compat/tensor.h"
#include "freeze/cache/graph.h"

namespace thaw::detail {

struct PassOptions {
  std::string_view caller;
  /// What is known of the forward.
  PaddingUse padding = PaddingUse::read;
  /// Whether this pass is to find that out, or to confirm it.
  bool checks_padding = false;
  /// Empty if it was declared. Otherwise it is called if backward shows that the padding is read.
  std::function<void()> on_padding_read = nullptr;
};

class CachePass : public std::enable_shared_from_this<CachePass> {
 public:
  using Request = StageRequest;

  CachePass(std::shared_ptr<CacheState> state, const Examples& examples,
            const PassOptions& options);

  /// Stands in for `request.run(request.inputs)`. `pass` is null in a replay, which gives the
  /// values that the call with the same `key` gave.
  static Tensors serve(const std::shared_ptr<CachePass>& pass, const void* key,
                       const Request& request);

  /// Given the tensors of the forward's result. Returns what is now known of its padding.
  PaddingUse finish(const Tensors& results);
  /// For a forward that has thrown.
  void abandon() { padding_check_.stop_watching(); }

 private:
  struct Deferred {
    WeakTensor tensor;
    OutputRef source;
  };

  /// Returns the index of the call, or nothing if the stage has run as usual and given `outputs`.
  std::optional<size_t> plan_call(const Request& request, Tensors& outputs);
  /// Why the stage cannot be cached in this call, to follow "since".
  std::string obstacle(const Request& request) const;
  std::shared_ptr<const StagePlan> find_plan(const Request& request);
  /// Runs the stage as usual, for `outputs`.
  std::shared_ptr<const StagePlan> make_plan(const Request& request, Tensors& outputs);
  size_t add_call(const Request& request, std::shared_ptr<const StagePlan> plan,
                  Tensors plain_outputs);
  Tensors hand_on(size_t call, const Request& request);

  std::optional<OutputRef> source_of(const at::Tensor& tensor) const;
  /// A look that does not count as a read.
  at::Tensor peek(OutputRef output);
  at::Tensor read(OutputRef output);
  void defer(const at::Tensor& tensor, OutputRef output);

  std::shared_ptr<CacheState> state_;
  PassOptions options_;
  StageGraph graph_;
  PaddingCheck padding_check_;
  HostCopies host_copies_;
  std::vector<size_t> calls_of_stage_;
  std::unordered_map<const void*, Deferred> deferred_;
  /// For the calls that leave out values at the padding on the strength of a check.
  struct LeftOut {
    /// What the call gave for the whole batch, until the check has been made.
    Tensors plain_outputs;
    bool is_followed;
  };
  std::map<size_t, LeftOut> left_out_;
  bool keeps_padding_ = false;
  bool has_finished_ = false;
};

}  // namespace thaw::detail
