#include "adapter.h"

#include "core/adapter.h"
#include "format.h"
#include "progress.h"
#include "tasks/defaults.h"

namespace finetune {

std::optional<thaw::Lora> add_adapter(const Arguments& arguments, const Anatomy& anatomy,
                                      const Model& model) {
  if (!arguments.lora) return std::nullopt;
  thaw::LoraOptions options{.rank = *arguments.lora, .alpha = arguments.lora_alpha};
  std::string whole;
  for (const auto& name : model.new_modules()) whole += (whole.empty() ? "" : ", ") + name;
  if (!whole.empty()) options.modules_to_save = whole;

  const int64_t before = count_trainable(model.parameters());
  // Embeddings that are tied to the head could not be merged.
  const auto& targets = arguments.lora_targets;
  auto lora = thaw::add_lora(model.module(), targets.empty() ? anatomy.above_embeddings() : targets,
                             options);
  say("LoRA on " + counted(std::ssize(lora.layers()), "layer") + ": training " +
      grouped(count_trainable(lora.parameters())) + " values for a model of " + grouped(before));
  return lora;
}

bool can_train(const at::Tensor& parameter) { return !thaw::detail::is_adapter_base(parameter); }

int64_t count_trainable(const std::vector<at::Tensor>& parameters) {
  int64_t count = 0;
  for (const auto& parameter : parameters) count += can_train(parameter) ? parameter.numel() : 0;
  return count;
}

void save_adapter(const thaw::Lora& lora, const Arguments& arguments,
                  const std::filesystem::path& folder) {
  // Whole, so that the adapter finds its base from any working directory.
  const auto base = std::filesystem::absolute(arguments.model).lexically_normal();
  lora.save(folder, {base.string(), defaults_of(arguments.table.task).peft_type});
}

}  // namespace finetune
