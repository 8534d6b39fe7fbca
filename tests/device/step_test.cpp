// Whole steps of training, from a batch on the host to the optimizer.
#include <catch2/generators/catch_generators_range.hpp>

#include <thaw/text.h>

#include "device/watching.h"
#include "exported/support.h"
#include "text/encoder_support.h"

namespace thaw::testing {
namespace {

using torch::Tensor;

class Trainer {
 public:
  Trainer(const ModuleRef& model, torch::Dtype dtype)
      : parameters_(model.eager()->parameters()),
        optimizer_(parameters_),
        scaler_({.enabled = dtype == torch::kHalf}),
        dtype_(dtype) {}

  void step(const std::function<Tensor()>& forward) {
    optimizer_.zero_grad();
    Tensor loss;
    {
      const AutocastScope autocast(device.type(), dtype_);
      loss = forward();
    }
    scaler_.scale(loss).backward();
    clip_gradient_norm(parameters_, 1.0);
    scaler_.step(optimizer_);
  }

 private:
  Tensors parameters_;
  AdamW optimizer_;
  GradScaler scaler_;
  torch::Dtype dtype_;
};

const std::vector<std::string> sentences{"the cat sat on the mat", "dogs run", "a bird",
                                         "it is red"};

Tensor targets_for(text::Task task, const Tensor& ids) {
  if (task == text::Task::tokens) return torch::randint(2, ids.sizes());
  return task == text::Task::classify ? torch::randint(2, {ids.size(0)})
                                      : torch::rand({ids.size(0), 2});
}

}  // namespace

TEST_CASE("a step of the encoder never waits for the device") {
  using enum text::Task;
  const std::string name = GENERATE(from_range(tiny_models));
  const auto [task, dtype] =
      GENERATE(table<text::Task, torch::Dtype>({{classify, torch::kFloat},
                                                {classify, torch::kHalf},
                                                {tokens, torch::kBFloat16},
                                                {regress, torch::kFloat},
                                                {multi_label, torch::kFloat}}));
  const torch::Device batches = GENERATE(device, torch::Device(torch::kCPU));
  CAPTURE(name, task, dtype, batches);
  const auto tokenizer = text::load_tokenizer(tiny_model(name));
  const auto model =
      text::add_head(text::load_encoder(tiny_model(name), {.device = device}), {task, {"a", "b"}});
  model->train();
  const auto forward = [&] {
    const auto batch = tokenizer->encode_batch(sentences, {}, {.device = batches});
    return model->loss({batch.input_ids, batch.attention_mask, batch.token_type_ids},
                       to_device(targets_for(task, batch.input_ids), batches));
  };
  Trainer trainer(model, dtype);
  CHECK(attention_in([&] { trainer.step(forward); }) ==
        Names{dtype == torch::kFloat ? "padded" : "flash"});
  CHECK_NEVER_WAITS(trainer.step(forward));
}

TEST_CASE("nor does one with a schedule, an adapter, probes, recomputation or the cache") {
  const std::string feature = GENERATE("schedule", "adapter", "probe", "recompute", "cache");
  CAPTURE(feature);
  const DeviceScope scope(device);
  const auto tokenizer = text::load_tokenizer(tiny_model("tiny-bert"));
  const auto model =
      text::add_head(text::load_encoder(tiny_model("tiny-bert")), {.labels = {"a", "b"}});
  model->train();
  const LogCapture quiet;
  std::optional<Freezer> freezer;
  std::optional<Lora> lora;
  std::optional<Probe> watched;
  std::optional<HookHandle> recomputing;
  std::optional<FrozenCache> cache;
  if (feature == "schedule" || feature == "cache") {
    freezer.emplace(model, FreezeSchedule::unfreeze_at(
                               {{"embeddings, encoder.layer.0", feature == "cache" ? 100 : 6}}));
  }
  if (feature == "adapter") lora = add_lora(model, "**.query, **.value", {.dropout = 0.1});
  if (feature == "probe") watched = probe(model, "encoder.layer.*");
  if (feature == "recompute") recomputing = recompute_modules(model, "encoder.layer.*");
  if (feature == "cache") cache.emplace(model, "embeddings, encoder.layer.*");

  Trainer trainer(model, torch::kFloat);
  Ema average(model);
  const auto step = [&](int64_t number) {
    if (freezer) freezer->apply(number);
    trainer.step([&] {
      const auto batch = tokenizer->encode_batch(sentences);
      const auto forward = [&] {
        return model->loss({batch.input_ids, batch.attention_mask}, torch::tensor({0, 1, 1, 0}));
      };
      // Two rows hit, and two miss.
      const std::vector<int64_t> ids{0, 1, 2 + 2 * number, 3 + 2 * number};
      return cache ? cache->run({ids, batch.attention_mask}, forward) : forward();
    });
    average.update();
  };
  // The cache examines its stages at first, and the padding ever more rarely.
  for (int64_t number = 0; number < 6; ++number) step(number);
  CHECK_NEVER_WAITS(step(6), step(7));
  if (cache) CHECK(cache->stats().hits == 14);
}

TEST_CASE("the encoder takes a batch that only the device knows, for one wait") {
  const std::string name = GENERATE(from_range(tiny_models));
  text::Encoder encoder = text::load_encoder(tiny_model(name));
  const auto input = input_of(encoder_case(name, "padded"));
  const Tensor expected =
      encoder->forward({input.input_ids, input.attention_mask}).last_hidden_state;
  encoder->to(device);
  const text::EncoderInput moved{input.input_ids.to(device), input.attention_mask.to(device)};
  Tensor actual;
  CHECK(waits_in([&] { actual = encoder->forward(moved).last_hidden_state; }).size() == 1);
  CHECK_CLOSE(actual, expected, 1e-5);
  CHECK_FAILS(encoder->forward({input.input_ids + 1'000'000}), "input_ids holds");
}

TEST_CASE("a step of an exported model never waits for the device") {
  const DeviceScope scope(device);
  ExportedModel model = load_tagger({.padding_mask = GENERATE("attention_mask", "")});
  const bool recomputes = GENERATE(false, true);
  std::optional<HookHandle> recomputing;
  if (recomputes) recomputing = recompute_modules(model, "blocks.*");
  Trainer trainer(model, GENERATE(torch::kFloat, torch::kBFloat16));
  trainer.step([&] { return loss_of(model, tagger_inputs()); });
  CHECK_NEVER_WAITS(trainer.step([&] { return loss_of(model, tagger_inputs({3, 8})); }));
  CHECK_NEVER_WAITS(trainer.step([&] { return loss_of(model, tagger_inputs({5, 5})); }));
}

TEST_CASE("exported architectures give the CPU's gradients on a device, with no wait",
          "[exports]") {
  // A window or a bias needs the mask, and a model without a padding mask keeps its own.
  const auto [name, attention] = GENERATE(table<std::string, Names>({
      {"gpt2", {"efficient"}},
      {"llama", {"efficient"}},
      {"bert", {"efficient"}},
      {"distilbert", {"efficient"}},
      {"decoder", {"efficient"}},
      {"modernbert", {"dense mask", "efficient"}},
      {"mpnet", {}},
      {"t5", {"dense mask"}},
      {"vit", {"dense mask"}},
      {"resnet", {}},
  }));
  const std::string batch = GENERATE("train", "eval");  // The second is padded on the left.
  CAPTURE(name, batch);
  const StateDict inputs = inputs_of(name, batch);
  ExportedModel model =
      inputs.contains("attention_mask") ? load_packed(name) : load_exported(exports() / name);
  model->eval();
  const Tensor expected = loss_of(model, inputs);
  expected.backward();
  const StateDict gradients = take_gradients(model);

  model->to(device);
  const Names kernels = attention_in([&] { loss_of(model, inputs); });
  if (batch == "train") CHECK(kernels == attention);
  Tensor actual;
  CHECK_NEVER_WAITS(actual = loss_of(model, inputs), actual.backward());
  CHECK_CLOSE(actual, expected, 1e-5);
  check_all_close(take_gradients(model), gradients, 1e-4);

  model->train();
  Trainer trainer(model, torch::kBFloat16);
  for (int step = 0; step < 2; ++step) {
    CHECK_NEVER_WAITS(trainer.step([&] { return loss_of(model, inputs); }));
  }
}

TEST_CASE("a language model's mean over no labels is NaN on a device too", "[exports]") {
  const DeviceScope scope(device);
  ExportedModel model =
      load_exported(exports() / "gpt2", {.padding_mask = GENERATE("attention_mask", "")});
  StateDict inputs = inputs_of("gpt2");
  inputs.set("labels", torch::full_like(inputs.at("labels"), -100));
  CHECK(loss_of(model, inputs).isnan().item<bool>());
}

}  // namespace thaw::testing
