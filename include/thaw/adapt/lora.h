// LoRA: training a small update W + s · B A beside each chosen weight, and nothing else.
//
//     thaw::Lora lora = thaw::add_lora(model, "**.q_proj, **.v_proj", {.rank = 8, .alpha = 16});
//     thaw::AdamW optimizer(lora.parameters(), {.lr = 5e-4});
//     ...
//     lora.save(folder);  // PEFT loads it.
//
// The model keeps its classes and its modules. An adapted layer gains the parameters `lora_A` and
// `lora_B`, so freezing, optimizers, checkpoints and ranks find them as they find any other.
// Several threads may run an adapted model at once. Use the Lora itself from one, between forwards.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>

namespace thaw {

namespace detail {
class LoraState;
}

/// How a class of your own uses its parameter `weight`.
enum class WeightLayout {
  linear,      ///< x · weightᵀ, with weight [out, in].
  transposed,  ///< x · weight, with weight [in, out], as in GPT-2's Conv1D.
};

struct LoraOptions {
  int64_t rank = 8;
  /// The update is scaled by alpha / rank.
  double alpha = 8;
  /// On the update's input, while its layer is in training mode. Embeddings have none.
  double dropout = 0;
  /// Scale by alpha / √rank.
  bool rank_stabilized = false;
  /// DoRA: the length of each output's weights trains too, as `lora_magnitude_vector`.
  bool dora = false;
  /// Other values for the layers that a selector covers. The first that does wins.
  std::vector<std::pair<Selector, int64_t>> ranks = {};
  std::vector<std::pair<Selector, double>> alphas = {};
  /// Modules that train whole and are saved with the adapter, such as a new head.
  std::optional<Selector> modules_to_save = {};
  /// Needed for layers that derive from none of libtorch's.
  std::optional<WeightLayout> own_layers = {};
};

/// What adapter_config.json says of the model. PEFT's AutoPeftModel classes need both.
struct LoraBase {
  /// A folder, or a name on the Hugging Face hub.
  std::string name_or_path = {};
  /// Such as "SEQ_CLS", "TOKEN_CLS" or "CAUSAL_LM".
  std::string task_type = {};
};

/// Owns an adapter on a model, and may outlive the model. At its end the adapter is gone and the
/// base trains as it did before. What was merged stays merged, and whole modules stay as they are.
class THAW_API_NODISCARD Lora {
 public:
  /// While it lives the model computes as its base did, on every thread.
  class THAW_API_NODISCARD Disabled {
   public:
    ~Disabled();
    Disabled(const Disabled&) = delete;
    Disabled& operator=(const Disabled&) = delete;

   private:
    friend class Lora;
    explicit Disabled(std::shared_ptr<detail::LoraState> state);

    std::shared_ptr<detail::LoraState> state_;
  };

  /// Made by add_lora and load_lora.
  explicit Lora(std::shared_ptr<detail::LoraState> state);
  Lora(Lora&&) noexcept;
  Lora& operator=(Lora&&) noexcept;
  ~Lora();

  /// All that trains: the updates, then the whole modules. Updates are float32 or wider.
  std::vector<at::Tensor> parameters() const;
  /// The paths of the adapted layers, in the order of the tree.
  std::vector<std::string> layers() const;

  /// Writes PEFT's folder, merged or not. Beside the updates it holds the whole modules, the
  /// buffers that have changed, such as a BatchNorm's, and any parameter that you have made train.
  void save(const std::filesystem::path& folder) const;
  /// The same, for another base than the one that a loaded adapter named.
  void save(const std::filesystem::path& folder, const LoraBase& base) const;

  /// Adds the updates into the weights and takes their parameters off the layers. The model is then
  /// a plain one, as fast as its base, and saves as one. Does nothing the second time.
  void merge();
  /// Undoes that. The weights get their very bits back, from a copy that merge() keeps.
  void unmerge();
  bool is_merged() const;

  /// `const auto off = lora.disable();` Whole modules and statistics are the base's meanwhile.
  Disabled disable();

 private:
  const std::shared_ptr<detail::LoraState>& state() const;

  std::shared_ptr<detail::LoraState> state_;
};

/// Adapts the selected linear layers, embeddings, convolutions and MultiheadAttentions, and for a
/// selected block all of those in it but the embeddings. Freezes every other parameter, also
/// against a Freezer. The model computes what it did until the updates have trained.
THAW_API Lora add_lora(const ModuleRef& model, const Selector& layers,
                       const LoraOptions& options = {});

/// The same with an adapter that PEFT or Lora::save wrote, ready to run or to train further.
/// An option of PEFT's that thaw lacks is an error that names it.
THAW_API Lora load_lora(const ModuleRef& model, const std::filesystem::path& folder);

/// What the adapter in `folder` was trained on.
THAW_API LoraBase read_lora_base(const std::filesystem::path& folder);

}  // namespace thaw
