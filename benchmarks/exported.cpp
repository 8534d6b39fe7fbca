// thaw's side of exported.py and lora.py, which send a model's folder and a file of batches.
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include <ATen/DeviceAccelerator.h>

#include <thaw/adapt/lora.h>
#include <thaw/core/autocast.h>
#include <thaw/core/device.h>
#include <thaw/exported/model.h>
#include <thaw/formats/read.h>
#include <thaw/text/classifier.h>
#include <thaw/train/adamw.h>

#include "support/profile.h"
#include "support/worker.h"

namespace {

using thaw::bench::Json;

class Training {
 public:
  explicit Training(const Json& settings)
      : device_(thaw::parse_device(settings.value("device", "cpu"))),
        dtype_(settings.value("dtype", "") == "bfloat16" ? at::kBFloat16 : at::kFloat) {
    const thaw::DeviceScope scope(device_);
    const std::string folder = settings.at("folder");
    if (settings.at("kind") == "own encoder") {
      thaw::text::SequenceClassifier model(
          thaw::text::load_encoder(folder),
          thaw::text::SequenceClassifierOptions{.labels = settings.at("labels")});
      model->train();
      choose_parameters(model, settings);
      loss_ = [model](const thaw::StateDict& batch) mutable {
        return model->loss({batch.at("input_ids"), batch.at("attention_mask")}, batch.at("labels"));
      };
    } else {
      auto model = thaw::load_exported(folder, {.padding_mask = settings.at("padding_mask")});
      choose_parameters(model, settings);
      loss_ = [model](const thaw::StateDict& batch) mutable {
        return model->forward(batch, {"loss"}).at("loss");
      };
    }
  }

  void step(const thaw::StateDict& batch) {
    optimizer_->zero_grad();
    at::Tensor loss;
    {
      const thaw::AutocastScope autocast(device_.type(), dtype_);
      loss = loss_(batch);
    }
    loss.backward();
    optimizer_->step();
    if (!device_.is_cpu()) at::accelerator::synchronizeDevice(loss.device().index());
  }

 private:
  void choose_parameters(const thaw::ModuleRef& model, const Json& settings) {
    if (const Json lora = settings.value("lora", Json()); !lora.is_null()) {
      thaw::LoraOptions options{.rank = lora.at("rank"), .dropout = lora.at("dropout")};
      if (lora.at("head").is_string()) options.modules_to_save = lora.at("head").get<std::string>();
      lora_ = thaw::add_lora(model, lora.at("layers").get<std::string>(), options);
    }
    optimizer_.emplace(lora_ ? lora_->parameters() : model.eager()->parameters(),
                       thaw::AdamWOptions{.lr = settings.at("lr")});
  }

  at::Device device_;
  at::ScalarType dtype_;
  std::optional<thaw::Lora> lora_;
  std::function<at::Tensor(const thaw::StateDict&)> loss_;
  std::optional<thaw::AdamW> optimizer_;
};

int64_t peak_kilobytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

}  // namespace

int main() {
  std::optional<Training> training;
  const auto step = [&](const Json& arguments) {
    const thaw::StateDict batch = thaw::read_state_dict(arguments.at("file").get<std::string>());
    return [&training, batch] { training->step(batch); };
  };
  thaw::bench::serve({
      {"load",
       [&](const Json& settings) {
         training.emplace(settings);
         return Json();
       }},
      {"step",
       [&](const Json& arguments) { return Json(thaw::bench::seconds_of(step(arguments))); }},
      {"profile",
       [&](const Json& arguments) {
         const thaw::bench::Profile profile(step(arguments));
         if (arguments.at("prints")) {
           auto* const replies = std::cout.rdbuf(std::cerr.rdbuf());
           profile.print("a step");
           std::cout.rdbuf(replies);
         }
         return Json(profile.share_of_products());
       }},
      {"peak", [&](const Json&) { return Json(peak_kilobytes()); }},
  });
}
