// Keeps the output of a model's frozen lower part for each example, and skips that part when the
// example comes again:
//
//     thaw::FrozenCache cache(model, "embeddings, encoder.layer.*");
//     auto logits = cache.run({ids, mask}, [&] { return model->forward(tokens, mask); });
//
// What is kept is found again by the values of its input, and a stage is cached only after a check
// that it treats each example alone and draws no random number. Any other runs as usual.
//
// It holds nothing that a checkpoint needs: on the CPU a row has the same bits whether it was kept
// or computed. The cache does not own the model, which must be alive during its calls. Use it from
// one thread.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>
#include <thaw/hooks/tensors.h>

namespace thaw {

namespace detail {

template <class T>
inline constexpr bool is_only_tensors = std::is_same_v<T, at::Tensor> || std::is_same_v<T, Tensors>;
template <class... Parts>
inline constexpr bool is_only_tensors<std::tuple<Parts...>> =
    (std::is_same_v<Parts, at::Tensor> && ...);
template <>
inline constexpr bool is_only_tensors<std::pair<at::Tensor, at::Tensor>> = true;

}  // namespace detail

/// Says which examples the rows of a batch are, and how long.
struct THAW_API Examples {
  /// `ids` has one integer for each row, the same in every epoch. Input that is padded at the end
  /// needs `mask`: [batch, length], zero at the padding.
  Examples(const at::Tensor& ids, at::Tensor mask = {});
  template <std::integral Id>
  Examples(const std::vector<Id>& ids, at::Tensor mask = {})
      : ids(ids.begin(), ids.end()), mask(std::move(mask)) {}

  std::vector<int64_t> ids;
  at::Tensor mask;
};

struct FrozenCacheOptions {
  /// Once this much is kept, further examples are computed each time that they come.
  int64_t max_bytes = int64_t{1} << 30;
  /// Where outputs are kept. By default, where they were computed.
  std::optional<at::Device> device;
  /// Computes the new examples of a batch together rather than one by one. That is faster, but in
  /// most models a row's last bits then depend on its neighbours, and a resumed run drifts. Off the
  /// CPU they are always computed together.
  bool batch_misses = false;
  /// Declares that nothing depends on what the stages leave at the padding, where `run` cannot find
  /// that out. Rows then come back in batches of any length, with zeros there.
  bool ignore_padding = false;
};

struct FrozenCacheStats {
  /// Rows served from memory, and rows computed, since the cache was made.
  int64_t hits = 0;
  int64_t misses = 0;
  /// What it holds now.
  int64_t examples = 0;
  int64_t bytes = 0;
};

/// Keeps what a model's frozen lower part gives each example, and skips that part later.
class THAW_API FrozenCache {
 public:
  /// `stages` names the modules that may be skipped. The model is cut after the last stage that is
  /// frozen along with all registered before it, so the cut follows a schedule.
  FrozenCache(const StoredModuleRef& model, const Selector& stages,
              const FrozenCacheOptions& options = {});
  ~FrozenCache();
  FrozenCache(FrozenCache&&) noexcept;
  FrozenCache& operator=(FrozenCache&&) noexcept;

  /// Calls `forward`, which runs the model on these examples, and returns its result. The stages
  /// must be modules that an around-hook reaches. Forwards outside run are not affected.
  template <std::invocable Forward>
  auto run(const Examples& examples, Forward&& forward) {
    if constexpr (std::is_void_v<std::invoke_result_t<Forward>>) {
      run_hooked(examples, typeid(Forward), [&] {
        forward();
        return Tensors();
      });
    } else {
      std::optional<std::decay_t<std::invoke_result_t<Forward>>> result;
      run_hooked(examples, typeid(Forward),
                 [&] { return detail::collect_tensors(result.emplace(forward())); });
      return std::move(*result);
    }
  }

  /// For any other model, TorchScript included: returns `lower(inputs)`, where `lower` runs all the
  /// stages on whichever rows of the inputs it is given. It returns a tensor, or a vector or a
  /// tuple of them. Caches only while all the stages are frozen.
  template <std::invocable<const Tensors&> Lower>
  auto compute(const Examples& examples, const Tensors& inputs, Lower&& lower) {
    using Result = std::decay_t<std::invoke_result_t<Lower, const Tensors&>>;
    static_assert(detail::is_only_tensors<Result>,
                  "`lower` must return a tensor, or a vector or a tuple of tensors.");
    Result result;
    detail::assign_tensors(result,
                           compute_all(examples, inputs, typeid(Lower), [&](const Tensors& rows) {
                             Result part = lower(rows);
                             return detail::collect_tensors(part);
                           }));
    return result;
  }

  /// The cache empties itself when a stage's weights, buffers or modes change. Call this after
  /// changing anything else that a stage computes with and that is no tensor, such as an option.
  void clear();

  FrozenCacheStats stats() const;

 private:
  class Impl;
  Impl& impl() const;
  void run_hooked(const Examples& examples, const std::type_info& code,
                  const std::function<Tensors()>& forward);
  Tensors compute_all(const Examples& examples, const Tensors& inputs, const std::type_info& code,
                      const std::function<Tensors(const Tensors&)>& lower);

  std::unique_ptr<Impl> impl_;
};

}  // namespace thaw
