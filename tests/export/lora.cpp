// export_lora < JOB: thaw's side of scripts/check_lora.py. It adds an adapter or loads one, saves
// it, and writes the base and the logits beside it.
#include <iostream>

#include <nlohmann/json.hpp>

#include <thaw/text.h>
#include <thaw/thaw.h>

namespace {

using Json = nlohmann::json;

thaw::Lora add_and_disturb(const thaw::ModuleRef& model, const Json& job) {
  thaw::LoraOptions options{.rank = 4, .alpha = 6, .dora = job.value("dora", false)};
  if (job.contains("narrow")) options.ranks = {{job.at("narrow").get<std::string>(), 2}};
  if (job.contains("whole")) options.modules_to_save = job.at("whole").get<std::string>();
  thaw::Lora lora = thaw::add_lora(model, job.at("add").get<std::string>(), options);
  for (const auto& parameter : lora.parameters()) parameter.add_(at::randn_like(parameter), 0.1);
  return lora;
}

}  // namespace

int main() {
  const Json job = Json::parse(std::cin);
  const std::filesystem::path folder = job.at("model").get<std::string>();
  const std::filesystem::path out = job.at("out").get<std::string>();
  const auto inputs = thaw::read_state_dict(job.at("inputs").get<std::string>());
  const at::NoGradGuard no_gradients;

  std::shared_ptr<torch::nn::Module> model;
  std::function<at::Tensor()> logits;
  if (exists(folder / "model.pt2")) {
    const bool is_text = inputs.contains("attention_mask");
    const auto exported =
        thaw::load_exported(folder, {.padding_mask = is_text ? "attention_mask" : ""}).ptr();
    logits = [=] { return exported->forward(inputs, {"logits"}).at("logits"); };
    model = exported;
  } else {
    const auto native = thaw::text::load_task_model(folder);
    logits = [=] { return native->logits({inputs.at("input_ids"), inputs.at("attention_mask")}); };
    model = native;
  }
  model->eval();
  thaw::write_safetensors(out / "base.safetensors", thaw::state_dict(model).clone());
  if (!job.contains("add") && !job.contains("load")) return 0;

  thaw::Lora lora = job.contains("add") ? add_and_disturb(model, job)
                                        : thaw::load_lora(model, job.at("load").get<std::string>());
  thaw::StateDict results{{"adapted", logits()}};
  lora.save(out / "adapter", {.task_type = job.value("task_type", "")});
  if (job.value("merges", true)) lora.merge();
  results.insert("merged", logits());
  thaw::write_safetensors(out / "logits.safetensors", results);
}
