// The calls that one batch makes of cached stages, none of which runs until its output is needed.
//
// Each row of a call has a key, a digest of that row of its inputs. Where an input is the unread
// output of an earlier call, that call's key stands for it. So a row that hits at the top of a
// chain of stages needs nothing from below, and only outputs that something else reads are kept.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "compat/autocast.h"
#include "freeze/cache/state.h"

namespace thaw::detail {

struct OutputRef {
  size_t call;
  size_t output;
};

struct StageCall {
  /// It has `values` or a `source`, unless it is undefined.
  struct Input {
    at::Tensor values;
    std::optional<OutputRef> source;
    /// The values again, to make keys of.
    at::Tensor on_host;
  };

  StageFunction run;
  size_t stage = 0;
  std::shared_ptr<const StagePlan> plan;
  /// Which call of which stage it is.
  uint64_t place = 0;
  /// Its rows are computed without their padding.
  bool trims = true;
  std::vector<Input> inputs;
  AutocastState autocast = AutocastState::capture();
};

class StageGraph {
 public:
  StageGraph(std::string_view caller, std::shared_ptr<CacheState> state, Batch batch);

  const Batch& batch() const { return batch_; }
  const StageCall& call(size_t index) const { return nodes_[index].call; }
  bool is_empty() const { return nodes_.empty(); }

  /// Returns its index.
  size_t add(StageCall call);
  /// Whether `input` of a call can be fed from `source` row by row.
  bool can_link(OutputRef source, const TensorLayout& input, bool trims) const;

  /// For the whole batch, with `background` or zeros at the padding.
  at::Tensor join(OutputRef output, const at::Tensor& background);
  /// Makes sure that the rows of this output are at hand, and will be kept.
  void keep(OutputRef output);

  /// Counts hits and misses and stores what is to be kept. Returns the id of an example that has
  /// come with other input than before, if there is one.
  std::optional<int64_t> commit();

 private:
  struct Node {
    StageCall call;
    std::vector<uint64_t> keys;
    /// For each output and each row. Undefined until it is looked up or computed.
    std::vector<Tensors> pieces;
    std::vector<bool> is_kept;
    /// It has turned out to mix its rows, so it runs on all of them at once.
    bool mixes = false;
  };

  const Batch& rows_of(const StageCall& call) const { return call.trims ? batch_ : untrimmed_; }
  uint64_t place_of(OutputRef output) const;
  void provide(OutputRef output);
  /// For each call, the rows that it must compute for that.
  std::map<size_t, std::vector<int64_t>> look_up(OutputRef output);
  /// False if the rows turn out to depend on one another.
  bool compute_missing(Node& node, Rows rows);
  /// A piece of each output for each row.
  std::vector<Tensors> compute(const Node& node, Rows rows);

  std::string_view caller_;
  std::shared_ptr<CacheState> state_;
  Batch batch_;
  Batch untrimmed_;
  std::vector<Node> nodes_;
  std::vector<bool> has_missed_;
  bool has_mixed_ = false;
};

}  // namespace thaw::detail
