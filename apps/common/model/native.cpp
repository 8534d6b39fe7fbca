// thaw's own encoder, under the head of a task.
#include <algorithm>

#include <thaw/core/tree.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>
#include <thaw/text/task_model.h>

#include "core/digest.h"
#include "core/json.h"
#include "model/kinds.h"

namespace finetune::native {

namespace {

using thaw::detail::Json;
using thaw::text::Task;

constexpr std::pair<TaskKind, Task> heads[] = {{TaskKind::classify, Task::classify},
                                               {TaskKind::regress, Task::regress},
                                               {TaskKind::multi_label, Task::multi_label},
                                               {TaskKind::tokens, Task::tokens}};

/// The pretrained encoder, or the random one that the seed gives.
thaw::text::Encoder initial_encoder(const Base& base) {
  if (!base.scratch_seed) return thaw::text::load_encoder(base.folder);
  thaw::RngTracker rng;
  const auto fork = rng.fork(rng.add(thaw::derive_seed(*base.scratch_seed, "encoder")));
  return thaw::text::Encoder(thaw::text::load_encoder_config(base.folder));
}

class EncoderModel final : public Model {
 public:
  EncoderModel(std::shared_ptr<thaw::text::TaskModel> model, bool has_trained_head)
      : model_(std::move(model)), has_trained_head_(has_trained_head) {}

  torch::nn::Module& module() const override { return *model_; }

  at::Tensor logits(const Tokens& tokens) const override {
    return model_->logits({tokens.ids, tokens.mask, tokens.types});
  }
  at::Tensor loss(const Tokens& tokens, const at::Tensor& targets) const override {
    return model_->loss({tokens.ids, tokens.mask, tokens.types}, targets);
  }

  bool has_trained_head() const override { return has_trained_head_; }
  bool has_exact_rows() const override { return thaw::device_of(model_).is_cpu(); }

  uint64_t checksum() const override {
    thaw::detail::Digest digest;
    for (const auto& parameter : model_->encoder()->parameters()) {
      const auto values = parameter.cpu().contiguous();
      digest.add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
    }
    const auto config = model_->encoder()->config();
    const Json settings{config.num_attention_heads, config.hidden_act, config.hidden_dropout_prob,
                        config.attention_probs_dropout_prob, config.layer_norm_eps};
    return digest.add(settings.dump()).value();
  }

  // Only BERT's pooler can be pretrained, and then for another job.
  std::vector<std::string> new_modules() const override {
    if (model_->task() == Task::tokens) return {"head"};
    return {"pooler", "head"};
  }

  void save(const std::filesystem::path& folder) const override {
    thaw::text::save_task_model(folder, *model_);
  }
  int saved_copies() const override { return 1; }

 private:
  std::shared_ptr<thaw::text::TaskModel> model_;
  bool has_trained_head_;
};

}  // namespace

bool may_load(const std::filesystem::path& folder) {
  const Json config = read_config(folder);
  if (!config.contains("model_type") || !config["model_type"].is_string()) return true;
  return std::ranges::count(thaw::text::encoder_types(), config["model_type"].get<std::string>()) >
         0;
}

Anatomy describe(const Base& base, int64_t max_length) {
  const auto config = thaw::text::load_encoder_config(base.folder);
  return {.layers = "embeddings, encoder.layer.*",
          .head = "head",
          .depth = config.num_hidden_layers,
          .width = config.hidden_size,
          .max_length = std::min(max_length, config.max_length())};
}

std::unique_ptr<Model> load(const Base& base, const Purpose& purpose) {
  const Task task =
      std::ranges::find(heads, purpose.task, &std::pair<TaskKind, Task>::first)->second;
  return std::make_unique<EncoderModel>(
      thaw::text::add_head(initial_encoder(base), {task, purpose.labels}), false);
}

std::optional<Purpose> purpose_of(const std::filesystem::path& folder) {
  const auto head = thaw::text::load_head_options(folder);
  if (!head) return std::nullopt;
  return Purpose{std::ranges::find(heads, head->task, &std::pair<TaskKind, Task>::second)->first,
                 head->labels};
}

std::unique_ptr<Model> load_trained(const std::filesystem::path& folder) {
  return std::make_unique<EncoderModel>(thaw::text::load_task_model(folder), true);
}

}  // namespace finetune::native
