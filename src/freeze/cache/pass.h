// One batch on its way through the frozen stages.
//
// Each stage runs on the missed rows only, and hands on a whole batch, so the model's own code
// between stages works unchanged. In that batch the last stage puts the kept values for the rows
// that hit. The stages before it put NaN there, which no one reads unless the cut leaks.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "freeze/cache/rows.h"
#include "freeze/cache/store.h"

namespace thaw::detail {

class CachePass {
 public:
  using Tensors = std::vector<at::Tensor>;
  using Stage = std::function<Tensors(Tensors)>;

  CachePass(std::string_view caller, RowStore& store, const Examples& examples,
            std::vector<std::string> stage_names);

  /// Stands in for `stage(inputs)`. Calls after the last stage's go straight through.
  Tensors call(std::string_view name, const Tensors& inputs, const Stage& stage);

  /// Fails if a stage has not run.
  void finish() const;

  /// It stood aside, because the first stage's input needed a gradient.
  bool bypassed() const { return bypassed_; }

 private:
  void look_up(const Tensors& inputs);
  void compute(std::span<const int64_t> rows, const Tensors& inputs, const Stage& stage);
  Tensors join_outputs();

  std::string_view caller_;
  RowStore& store_;
  const Examples& examples_;
  BatchRows batch_;
  std::vector<std::string> names_;
  size_t next_ = 0;
  bool bypassed_ = false;
  /// Null for a miss.
  std::vector<std::shared_ptr<const CachedRow>> hits_;
  std::vector<CachedRow> computed_;
  std::vector<int64_t> misses_;
};

}  // namespace thaw::detail
