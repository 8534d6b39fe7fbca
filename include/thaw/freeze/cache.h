// Keeps the output of a model's frozen lower part for each example, and skips that part when the
// example comes again:
//
//     thaw::FrozenCache cache(model, "embeddings, encoder.layer.*");
//     auto logits = cache.run({ids, mask}, [&] { return model->forward(tokens, mask); });
//
// It is not for inputs that change between epochs, as under random augmentation. It holds nothing
// that a checkpoint needs: a row has the same bits whether it was kept or computed.
//
// The cache does not own the model, which must be alive during its calls. Use it from one thread.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>

namespace thaw {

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
  /// most models a row's last bits then depend on its neighbours, and a resumed run drifts.
  bool batch_misses = false;
};

struct FrozenCacheStats {
  /// Rows served from memory, and rows computed, since the cache was made.
  int64_t hits = 0;
  int64_t misses = 0;
  /// What it holds now.
  int64_t examples = 0;
  int64_t bytes = 0;
};

class THAW_API FrozenCache {
 public:
  /// `stages` names the modules that may be skipped. They run once each, in the order of their
  /// registration, and take and return tensors with the batch first. The model is cut after the
  /// last stage that is frozen along with all before it, so the cut follows a schedule.
  FrozenCache(const ModuleRef& model, const Selector& stages,
              const FrozenCacheOptions& options = {});
  ~FrozenCache();
  FrozenCache(FrozenCache&&) noexcept;
  FrozenCache& operator=(FrozenCache&&) noexcept;

  /// Calls `forward`, which runs the model on these examples, and returns its result. The stages
  /// must be hookable, or children of a Sequential. Forwards outside run are not affected.
  template <std::invocable Forward>
  auto run(const Examples& examples, Forward&& forward) {
    if constexpr (std::is_void_v<std::invoke_result_t<Forward>>) {
      run_hooked(examples, std::ref(forward));
    } else {
      std::optional<std::decay_t<std::invoke_result_t<Forward>>> result;
      run_hooked(examples, [&] { result.emplace(forward()); });
      return std::move(*result);
    }
  }

  /// For any other model, TorchScript included: returns `lower(inputs)`, where `lower` runs all the
  /// stages on whichever rows of the inputs it is given. Caches only while all of them are frozen.
  at::Tensor compute(const Examples& examples, const std::vector<at::Tensor>& inputs,
                     const std::function<at::Tensor(const std::vector<at::Tensor>&)>& lower);

  /// The cache empties itself when the frozen set, a frozen weight or the autocast type changes.
  /// Call this after a change that it cannot see, such as a write through Tensor::data().
  void clear();

  FrozenCacheStats stats() const;

 private:
  class Impl;
  Impl& impl() const;
  void run_hooked(const Examples& examples, const std::function<void()>& forward);

  std::unique_ptr<Impl> impl_;
};

}  // namespace thaw
