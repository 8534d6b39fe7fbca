// A forward that computes only the positions which are new since the last one.
//
// Packing already runs each token-wise node on chosen positions alone, and only attention reads
// the others. So the new positions are packed, and attention finds the rest in a cache. Masks and
// position tables are not packed: they are right for the whole rows, whatever the architecture.
#pragma once

#include <vector>

#include <ATen/core/ivalue.h>

#include <thaw/exported/key_value_cache.h>
#include <thaw/hooks/tensors.h>

#include "exported/plan.h"

namespace thaw::detail::exported {

inline constexpr std::string_view continuing = "ExportedModel::forward_last";

/// Whether the plan's output is packed, and only attention among packed tokens mixes positions.
bool can_continue(const Plan& plan);

class Continuation {
 public:
  /// An Error unless `inputs` continue the rows that `cache` holds. `mask` is an index into them.
  Continuation(KeyValueCache& cache, const void* model, const Tensors& inputs, size_t mask);

  /// Masks [batch, length]: of the positions that the cache lacks, and of the last of each row.
  const at::Tensor& new_positions() const { return new_positions_; }
  const at::Tensor& last_positions() const { return last_positions_; }

  /// scaled_dot_product_attention with these arguments, of which the query, key and value are
  /// packed to the new positions, as is the result. Call it for each layer in turn.
  at::Tensor attend(const std::vector<c10::IValue>& arguments);

  /// Makes the cache count the new positions as held. Until then it is as it was.
  void commit();

  /// For a model that cannot continue: the result from the whole output [batch, length, ...].
  at::Tensor last_of(const at::Tensor& output) const;

 private:
  /// Writes packed keys or values into the cache, and returns all of them.
  at::Tensor extend(const at::Tensor& packed, at::ScalarType dtype);
  /// What is added to the scores of the new queries.
  at::Tensor bias_for(const c10::IValue& mask, bool is_causal, at::ScalarType dtype);

  struct Bias {
    at::Tensor mask;
    bool is_causal;
    at::Tensor bias;
  };

  KeyValueCache& cache_;
  const void* model_;
  Tensors inputs_;
  std::vector<int64_t> lengths_;
  at::Tensor new_positions_, last_positions_;
  // For each packed token, its row and its position.
  at::Tensor rows_, positions_;
  // [batch, most new positions of a row], where a row with fewer repeats its last: the position of
  // each query, its place among the packed tokens, and whether it is no repeat.
  at::Tensor query_positions_, query_tokens_, is_query_;
  std::vector<Bias> biases_;
  size_t next_layer_ = 0;
};

}  // namespace thaw::detail::exported
