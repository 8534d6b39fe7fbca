// LoRA beside thaw's other features, on each way in.
#include <thaw/text.h>

#include "adapt/zoo.h"

using namespace thaw;
using namespace thaw::testing;

namespace {

/// A model of two blocks that trains on one batch of four rows.
struct Trainee {
  std::shared_ptr<torch::nn::Module> model;
  std::function<torch::Tensor()> loss;
  std::string table, lower, upper;
  torch::Tensor mask = {};

  std::string blocks() const { return lower + ", " + upper; }
};

Trainee trainee(const std::string& way) {
  torch::manual_seed(0);
  const torch::Tensor labels = torch::tensor({0, 1, 2, 0});
  if (way == "stock") {
    const auto zoo = std::make_shared<Zoo>();
    return {zoo, [=] { return cross_entropy(logits_of(*zoo), labels); }, "embed", "body.blocks.0",
            "body.blocks.1"};
  }
  const StateDict inputs = tagger_inputs();
  const torch::Tensor& mask = inputs.at("attention_mask");
  if (way == "exported") {
    ExportedModel tagger = load_tagger();
    return {tagger.ptr(), [=]() mutable { return loss_of(tagger, inputs); },
            "embed",      "blocks.0",
            "blocks.1",   mask};
  }
  text::SequenceClassifier classifier(text::load_encoder(fixture("models/tiny-bert")),
                                      text::SequenceClassifierOptions{{"a", "b", "c"}});
  classifier->head->weight.detach().normal_();
  return {classifier.ptr(),
          [=]() mutable { return classifier->loss({inputs.at("input_ids"), mask}, labels); },
          "embeddings",
          "encoder.layer.0",
          "encoder.layer.1",
          mask};
}

StateDict gradients_of(const Trainee& one) {
  torch::manual_seed(1);
  const torch::Tensor loss = one.loss();
  loss.backward();
  StateDict all = take_gradients(one.model);
  all.insert("the loss", loss);
  return all;
}

/// The operators that `code` runs, with the shapes of their arguments.
std::vector<std::pair<std::string, std::vector<std::vector<int64_t>>>> operators_in(
    const std::function<void()>& code) {
  static std::vector<std::pair<std::string, std::vector<std::vector<int64_t>>>> seen;
  const auto note = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    auto& shapes = seen.emplace_back(call.name(), 0).second;
    for (const auto& input : call.inputs()) {
      if (input.isTensor() && input.toTensor().defined())
        shapes.push_back(input.toTensor().sizes().vec());
    }
    return nullptr;
  };
  const auto handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(note).needsInputs(true));
  code();
  at::removeCallback(handle);
  return std::exchange(seen, {});
}

}  // namespace

TEST_CASE("Unmerged, merged and disabled agree on every way in, down to the head's fused loss") {
  const Trainee one = trainee(GENERATE("stock", "exported", "encoder"));
  one.model->eval();
  const torch::Tensor base = one.loss();
  const std::string table = one.table == "embed" ? "embed" : "**.word_embeddings";
  Lora lora =
      add_lora(one.model, table + ", head, " + one.blocks(), {.dora = GENERATE(false, true)});
  disturb(lora);
  const torch::Tensor adapted = one.loss();
  CHECK(max_error(adapted, base) > 1e-3);
  adapted.backward();
  for (const auto& parameter : lora.parameters()) CHECK(parameter.grad().any().item<bool>());
  {
    const auto off = lora.disable();
    CHECK_CLOSE(one.loss(), base, 1e-6);
  }
  {
    const FastScope fast;
    CHECK_CLOSE(one.loss(), adapted, 1e-5);
  }
  {
    const AutocastScope half(torch::kCPU, torch::kBFloat16);
    CHECK_CLOSE(one.loss().to(torch::kFloat), adapted, 0.05);
  }
  lora.merge();
  CHECK_CLOSE(one.loss(), adapted, 1e-5);
}

TEST_CASE("Packed rows stay packed") {
  const Trainee one = trainee(GENERATE("exported", "encoder"));
  const Lora lora = add_lora(one.model, one.blocks(), {.rank = 7});
  std::set<int64_t> rows;
  for (const auto& [name, shapes] : operators_in(one.loss)) {
    const bool is_product = name.ends_with("mm") || name.find("linear") != std::string::npos;
    if (is_product && shapes[0].size() > 1 && shapes[0].back() == 7) rows.insert(shapes[0][0]);
  }
  CHECK(rows == std::set{one.mask.sum().item<int64_t>()});
}

TEST_CASE("Hooks see an adapted layer's whole result") {
  const Trainee one = trainee(GENERATE("stock", "exported", "encoder"));
  one.model->eval();
  Lora lora = add_lora(one.model, one.upper);
  disturb(lora);
  const std::string layer =
      lora.layers().back() == "body.blocks.1.down" ? "body.blocks.1.up" : lora.layers().front();
  auto seen = probe(one.model, {layer});
  const HookHandle halve =
      on_input(one.model, layer, [](const Call&, torch::Tensor x) { return x / 2; });
  const torch::Tensor loss = one.loss(), output = seen[layer];
  lora.merge();
  CHECK_CLOSE(one.loss(), loss, 1e-5);
  CHECK_CLOSE(seen[layer], output, 1e-5);
}

TEST_CASE("A recomputed block replays its adapter and the adapter's dropout") {
  const Trainee one = trainee(GENERATE("stock", "exported", "encoder"));
  one.model->train();
  Lora lora = add_lora(one.model, one.blocks(), {.dropout = 0.3});
  disturb(lora);
  const StateDict expected = gradients_of(one);
  const auto recomputed = recompute_modules(one.model, one.blocks());
  check_all_close(gradients_of(one), expected, 1e-6);
}

TEST_CASE("A recomputed block stays disabled after that scope has ended") {
  const Trainee one = trainee(GENERATE("stock", "exported", "encoder"));
  Lora lora = add_lora(one.model, one.blocks());
  disturb(lora);
  const auto recomputed = recompute_modules(one.model, one.blocks());
  const torch::Tensor table = select_parameters(one.model, one.table).begin()->second;
  one.model->eval();
  table.requires_grad_();
  torch::Tensor inside, later;
  {
    const auto off = lora.disable();
    inside = torch::autograd::grad({one.loss()}, {table})[0];
    later = one.loss();
  }
  CHECK_CLOSE(torch::autograd::grad({later}, {table})[0], inside, 1e-6);
}

TEST_CASE("A schedule thaws adapters and never their base, and the cache follows them") {
  const Trainee one = trainee(GENERATE("stock", "exported", "encoder"));
  one.model->train();
  Lora lora = add_lora(one.model, one.blocks(), {.dropout = 0.3});
  disturb(lora);
  const size_t all = lora.parameters().size();
  Freezer freezer(one.model, FreezeSchedule::unfreeze_at({{one.table + ", " + one.lower, 5}}));
  FrozenCache cache(one.model, one.table + ", " + one.blocks());
  const auto cached = [&] {
    torch::manual_seed(1);
    return cache.run({torch::arange(4), one.mask}, one.loss);
  };
  freezer.apply(0);
  CHECK(training_names(one.model).size() == all / 2);
  one.model->eval();
  cached();
  CHECK_CLOSE(cached(), one.loss(), 1e-5);
  CHECK(cache.stats().hits == 4);
  {
    const auto off = lora.disable();
    CHECK_CLOSE(cached(), one.loss(), 1e-5);
  }
  CHECK_CLOSE(cached(), one.loss(), 1e-5);

  freezer.apply(5);
  CHECK(training_names(one.model).size() == all);
}

TEST_CASE("A run with an adapter resumes exactly") {
  const std::string way = GENERATE("stock", "exported", "encoder");
  const auto run = [&](const std::filesystem::path& folder, int64_t until) {
    const Trainee one = trainee(way);
    torch::manual_seed(exists(folder) ? 99 : 1);
    one.model->train();
    const Lora lora =
        add_lora(one.model, one.blocks(), {.dropout = 0.1, .modules_to_save = "head"});
    Freezer freezer(one.model, FreezeSchedule::unfreeze_at({{one.lower, 4}}));
    AdamW optimizer(parameter_groups(one.model), {.lr = 1e-2});
    const Checkpointer checkpoints(folder, one.model, {.optimizer = &optimizer});
    const auto progress = checkpoints.resume();
    for (int64_t step = progress ? progress->step : 0; step < until; ++step) {
      freezer.apply(step);
      optimizer.zero_grad();
      one.loss().backward();
      optimizer.step();
    }
    checkpoints.save({until});
    return state_dict(one.model).clone();
  };
  const TempDir folder;
  run(folder / "broken", 3);
  check_all_close(run(folder / "broken", 7), run(folder / "whole", 7), 0);
}

TEST_CASE("A copy or a folder that would lose the adapter is refused until it is merged") {
  const Trainee one = trainee(GENERATE("exported", "encoder"));
  Lora lora = add_lora(one.model, one.blocks());
  CHECK_FAILS(one.model->clone(), "Merge it first");
  const TempDir folder;
  if (const auto* model = dynamic_cast<text::TaskModel*>(one.model.get())) {
    CHECK_FAILS(text::save_task_model(folder.path(), *model), "Merge it first");
  }
  lora.merge();
  check_all_close(state_dict(one.model->clone()), state_dict(one.model), 0);
}

TEST_CASE("An exported model keeps float32 updates over a base in bfloat16") {
  const Trainee one = trainee("exported");
  one.model->eval();
  const Lora lora = add_lora(one.model, "embed, blocks");
  disturb(lora, 0.05);
  const torch::Tensor expected = one.loss();
  one.model->to(torch::kBFloat16);
  const torch::Tensor loss = one.loss();
  CHECK_CLOSE(loss.to(torch::kFloat), expected, 0.05);
  loss.backward();
  CHECK(get_parameter(one.model, "blocks.0.qkv.weight").scalar_type() == torch::kBFloat16);
  CHECK(get_parameter(one.model, "blocks.0.qkv.lora_A").grad().scalar_type() == torch::kFloat);
}

TEST_CASE("An adapter moves to the GPU with its model", "[cuda]") {
  Zoo zoo;
  Lora lora = load_lora(zoo, fixture("lora/dora"));
  zoo.to(cuda_device());
  const auto logits = [&] { return zoo.forward(from_peft().at("ids").to(cuda_device())).cpu(); };
  CHECK_CLOSE(logits(), from_peft().at("dora/logits"), 1e-2);
  lora.merge();
  CHECK_CLOSE(logits(), from_peft().at("dora/logits"), 1e-2);
}

TEST_CASE("Watching or recomputing a stock layer leaves its adapter's dropout as it was") {
  const Trainee one = trainee("stock");
  one.model->train();
  const Lora lora = add_lora(one.model, one.blocks(), {.dropout = 0.3});
  disturb(lora);
  const StateDict expected = gradients_of(one);
  const auto seen = probe(one.model, {"body.blocks.0.up"});
  const auto recomputed = recompute_modules(one.model, "body.blocks.1.up");
  check_all_close(gradients_of(one), expected, 1e-6);
}

TEST_CASE("Convolutions take an adapter under autocast") {
  Zoo zoo;
  const Lora lora = add_lora(zoo, "plane", {.dora = GENERATE(false, true)});
  disturb(lora);
  const torch::Tensor x = torch::randn({3, 2, 5, 5}), expected = zoo.plane(x);
  const AutocastScope half(torch::kCPU, torch::kBFloat16);
  CHECK_CLOSE(zoo.plane(x).to(torch::kFloat), expected, 0.05);
}

TEST_CASE("An average that is swapped in can be saved, but not merged") {
  Zoo zoo;
  Lora lora = add_lora(zoo, "body");
  Ema ema(zoo, {.decay = 0.5});
  disturb(lora);
  ema.update();
  const TempDir folder;
  const auto averaged = ema.swap_in();
  CHECK_FAILS(lora.merge(), "Ema::swap_in");
  lora.save(folder.path());
  Zoo other;
  const Lora loaded = load_lora(other, folder.path());
  CHECK_SAME(logits_of(other), logits_of(zoo));
}

TEST_CASE("A resume needs an adapter of the same scale") {
  const TempDir folder;
  Zoo zoo, other;
  const Lora lora = add_lora(zoo, "body", {.alpha = 32});
  Checkpointer(folder.path(), zoo).save({1});
  CHECK_FAILS(Checkpointer(folder.path(), other).resume(), "Call add_lora first");
  const Lora weaker = add_lora(other, "body", {.alpha = 8});
  CHECK_FAILS(Checkpointer(folder.path(), other).resume(),
              "scaled by 4 for 4 layers, and this model's by 1 for 4 layers");
}

TEST_CASE("A base that the run itself has trained outlives the pruning of that stage") {
  const TempDir folder;
  Zoo zoo, fresh;
  const Checkpointer whole(folder.path(), zoo, {.keep = 1});
  zoo.head->weight.detach().add_(1);
  whole.save({1});
  const Lora lora = add_lora(zoo, "body"), again = add_lora(fresh, "body");
  Checkpointer(folder.path(), zoo, {.keep = 1}).save({2});
  REQUIRE(list_checkpoints(folder.path()).size() == 1);
  REQUIRE(Checkpointer(folder.path(), fresh).resume());
  check_all_close(state_dict(fresh), state_dict(zoo), 0);
}
