// The one interceptor of operators. It stands above autocast and autograd, on the threads that have
// turned it on, and offers each call of a known operator to an ordered chain of stages.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Each stands for a family of ATen's operators whose leading arguments are alike.
enum class Operator {
  /// x, weight [out, in] and bias, whichever of linear, addmm, matmul and mm the product was.
  linear,
  bilinear,
  convolution,
  transposed_convolution,
  embedding,
  embedding_bag,
  batch_norm,
  instance_norm,
  layer_norm,
  group_norm,
  prelu,
  recurrent,
  packed_recurrent,
  recurrent_cell,
  dropout,
  gelu,
  softmax,
  log_softmax,
  cross_entropy,
  attention,
  max_pool,
};

using Arguments = std::vector<c10::IValue>;
using ArgumentsRef = c10::ArrayRef<c10::IValue>;
using Results = std::vector<at::Tensor>;
/// The later stages and then libtorch. It may be kept, and run any number of times.
using RestOfChain = std::function<Results(Arguments)>;

/// Undefined unless that argument is a tensor.
inline at::Tensor tensor_at(ArgumentsRef arguments, int index) {
  const auto place = static_cast<size_t>(index);
  return place < arguments.size() && arguments[place].isTensor() ? arguments[place].toTensor()
                                                                 : at::Tensor();
}

class THAW_API InterceptorStage {
 public:
  /// The order of the chain.
  enum class Place { modes, hooks, adapters, fast, end };

  /// libtorch's Linear is a matmul and then an add_, unless its input is a matrix.
  enum class Product { unwanted, alone, with_bias };

  virtual ~InterceptorStage() = default;

  /// `weight` is undefined unless the product is with the transpose of that tensor, or is adapted.
  virtual Product wants_product(const at::Tensor& x, const at::Tensor& weight,
                                int64_t columns) const = 0;
  /// For any other operator.
  virtual bool wants(Operator op, ArgumentsRef arguments) const = 0;
  virtual Results run(Operator op, Arguments arguments, const RestOfChain& rest) const = 0;
};

/// Puts `stage`, which must never be destroyed, into the chain, and turns the interceptor on for
/// this thread for as long as the result is kept. libtorch passes that on to its worker threads.
/// The first call is an error from `caller` if another library has taken the dispatch key.
[[nodiscard]] THAW_API std::shared_ptr<void> intercept(std::string_view caller,
                                                       InterceptorStage::Place place,
                                                       const InterceptorStage& stage);

/// Makes the operators that read `tensor`, or a view of it, pass the interceptor on every thread.
/// That lasts through `to`, but not through another `set_data`.
void set_intercepted(const at::Tensor& tensor, bool on);

/// What the chain is on one thread. The fast stage takes part only where `is_fast` is set.
struct THAW_API Chain {
  static Chain capture();

  bool is_on = false;
  bool is_fast = false;
};

/// Puts a chain in force until the scope ends.
class THAW_API ChainScope {
 public:
  [[nodiscard]] explicit ChainScope(Chain chain);
  ~ChainScope();
  ChainScope(const ChainScope&) = delete;
  ChainScope& operator=(const ChainScope&) = delete;

 private:
  std::shared_ptr<void> on_;
  bool was_fast_;
};

inline constexpr auto interceptor_key = c10::DispatchKey::DeferredInit;

/// Operators go straight to libtorch while it lives.
class NoInterceptionScope {
  c10::impl::ExcludeDispatchKeyGuard guard_{interceptor_key};
};

}  // namespace thaw::detail
