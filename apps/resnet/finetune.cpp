// thaw-resnet finetune

#include <cstdio>
#include <iostream>

#include <thaw/core/device.h>
#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/freeze/freezer.h>
#include <thaw/inspect/layer_analysis.h>
#include <thaw/train/adamw.h>
#include <thaw/train/lr_schedule.h>
#include <thaw/train/sampler.h>
#include <thaw/weights/load.h>

#include "commands.h"
#include "fashion_mnist.h"
#include "image.h"
#include "resnet.h"

namespace resnet {
namespace {

/// Some of the examples as the model takes them.
Examples make_batch(const Examples& all, const torch::Tensor& rows, int64_t image_size) {
  const torch::Tensor images = all.images.index_select(0, rows).to(thaw::current_device());
  return {.images = normalise(resize(images, image_size, image_size)),
          .labels = all.labels.index_select(0, rows).to(thaw::current_device())};
}

std::vector<torch::Tensor> batches_of_rows(int64_t count) { return torch::arange(count).split(50); }

/// Everything but the 1,000-class head.
void load_body(ResNet18& model, const thaw::StateDict& weights) {
  model.to(thaw::current_device());
  thaw::load_state_dict(model, weights, {.exclude = "fc"});
}

void train(ResNet18& model, const Examples& examples, const FinetuneArguments& arguments) {
  // The new head trains alone at first, and then a stage joins it every tenth of the run. The stem
  // stays frozen.
  const int64_t tenth = arguments.steps / 10;
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"conv1, bn1", thaw::never}}) +
                                   thaw::FreezeSchedule::top_down("layer*", {.every = tenth}));
  thaw::AdamW optimizer(
      thaw::parameter_groups(model, {.rules = {{.select = "fc", .lr = 10 * arguments.lr}}}),
      {.lr = arguments.lr});
  thaw::LrScheduler rates(optimizer, {.total_steps = arguments.steps, .thaw_warmup_steps = tenth},
                          freezer);
  thaw::ShuffleSampler sampler(examples.size(), {.seed = arguments.seed, .drop_last = true});
  std::cout << freezer.table() << '\n' << std::flush;

  double loss_sum = 0;
  for (int64_t step = 0; step < arguments.steps; ++step) {
    freezer.apply(step);
    rates.apply(step);
    const std::vector<size_t> rows = sampler.batch(step, arguments.batch_size);
    const Examples batch =
        make_batch(examples, torch::tensor(std::vector<int64_t>(rows.begin(), rows.end())),
                   arguments.image_size);
    const torch::Tensor loss = torch::cross_entropy_loss(model.forward(batch.images), batch.labels);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();

    loss_sum += loss.item<double>();
    if ((step + 1) % tenth == 0) {
      std::cout << "step " << step + 1 << ": loss " << loss_sum / static_cast<double>(tenth) << '\n'
                << std::flush;
      loss_sum = 0;
    }
  }
}

/// Prints the test accuracy, and what each stage has learned beside its pretrained self.
void evaluate(ResNet18& model, ResNet18& pretrained, const Examples& train, const Examples& test,
              int64_t image_size) {
  thaw::LayerAnalysis analysis(model, "layer*", {.reference = pretrained, .probe = {.alpha = 100}});
  for (const torch::Tensor& rows : batches_of_rows(std::min(train.size(), test.size()))) {
    const Examples batch = make_batch(train, rows, image_size);
    analysis.fit({.forward = [&] { model.forward(batch.images); },
                  .reference_forward = [&] { pretrained.forward(batch.images); },
                  .labels = batch.labels});
  }
  double correct = 0;
  for (const torch::Tensor& rows : batches_of_rows(test.size())) {
    const Examples batch = make_batch(test, rows, image_size);
    torch::Tensor logits;
    analysis.score({.forward = [&] { logits = model.forward(batch.images); },
                    .reference_forward = [&] { pretrained.forward(batch.images); },
                    .labels = batch.labels});
    correct += logits.argmax(1).eq(batch.labels).sum().item<double>();
  }

  std::printf("\nStage   Probe before  Probe after  CKA to pretrained\n");
  for (const thaw::LayerResult& layer : analysis.results()) {
    std::printf("%-6s  %12.3f  %11.3f  %17.3f\n", layer.name.c_str(), *layer.reference_accuracy,
                *layer.accuracy, *layer.cka);
  }
  std::printf("\nTest accuracy: %.3f\n", correct / static_cast<double>(test.size()));
}

}  // namespace

void finetune(const FinetuneArguments& arguments) {
  const Examples train_set = read_fashion_mnist(arguments.data, "train", arguments.train_examples);
  const Examples test_set = read_fashion_mnist(arguments.data, "t10k", arguments.test_examples);
  if (arguments.batch_size > train_set.size()) {
    throw std::runtime_error(c10::str("--batch-size is above the ", train_set.size(), " examples"));
  }
  if (std::filesystem::exists(arguments.out)) {
    throw std::runtime_error(arguments.out.string() + " exists: remove it or name another --out");
  }

  const thaw::DeviceScope device(arguments.device);
  const thaw::StateDict weights = thaw::read_state_dict(arguments.weights);
  torch::manual_seed(arguments.seed);
  ResNet18 model(fashion_classes);
  ResNet18 pretrained(fashion_classes);
  load_body(model, weights);
  load_body(pretrained, weights);

  train(model, train_set, arguments);
  if (!arguments.out.empty()) thaw::write_safetensors(arguments.out, thaw::state_dict(model));
  evaluate(model, pretrained, train_set, test_set, arguments.image_size);
}

}  // namespace resnet
