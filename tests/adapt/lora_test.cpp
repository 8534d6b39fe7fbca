#include <thread>

#include "adapt/zoo.h"

using namespace thaw;
using namespace thaw::testing;

namespace {

constexpr auto mergeable = "embed, body, turned, line, plane, head";

struct OwnHead : torch::nn::Module {};

/// A table with a head that is tied to it, by its parameter or by reading its weight.
struct TiedModel : torch::nn::Module {
  explicit TiedModel(bool is_registered) {
    if (!is_registered) return;
    const auto head = register_module("head", std::make_shared<OwnHead>());
    head->register_parameter("weight", table->weight);
  }
  torch::Tensor forward(const torch::Tensor& ids) {
    return mix(table(ids)).matmul(table->weight.t());
  }

  torch::nn::Embedding table = register_module("table", torch::nn::Embedding(9, 4));
  torch::nn::Linear mix = register_module("mix", torch::nn::Linear(4, 4));
};

}  // namespace

TEST_CASE("A new adapter changes no result, trains alone, and leaves no trace") {
  const bool dora = GENERATE(false, true);
  torch::manual_seed(0);
  Zoo zoo;
  zoo.norm->bias.requires_grad_(false);
  const auto trained_before = training_names(zoo);
  const StateDict before = state_dict(zoo).clone();
  const torch::Tensor base = logits_of(zoo);
  {
    const Lora lora =
        add_lora(zoo, mergeable, {.rank = 2, .dora = dora, .own_layers = WeightLayout::transposed});
    CHECK(lora.layers().size() == 9);
    CHECK(training_names(zoo).size() == (dora ? 27 : 18));
    CHECK_CLOSE(logits_of(zoo), base, 1e-6);
    AdamW optimizer(zoo.parameters(), {.lr = 0.02});
    const auto loss = [&] { return cross_entropy(logits_of(zoo), torch::tensor({0, 1, 2, 0})); };
    const auto first = loss().item<float>();
    for (int step = 0; step < 60; ++step) {
      optimizer.zero_grad();
      loss().backward();
      optimizer.step();
    }
    CHECK(loss().item<float>() < first / 2);
  }
  check_all_close(state_dict(zoo), before, 0);
  CHECK(training_names(zoo) == trained_before);
  CHECK_SAME(logits_of(zoo), base);
}

TEST_CASE("A merged model is a plain one, and unmerging gives the bits back") {
  const auto dtype = GENERATE(torch::kFloat, torch::kBFloat16);
  const bool dora = GENERATE(false, true);
  Zoo zoo;
  zoo.to(dtype);
  const StateDict before = state_dict(zoo).clone();
  Lora lora = add_lora(zoo, mergeable, {.dora = dora, .own_layers = WeightLayout::transposed});
  disturb(lora, 0.05);
  const torch::Tensor adapted = logits_of(zoo);
  CHECK(adapted.scalar_type() == dtype);
  adapted.sum().backward();
  for (const auto& parameter : lora.parameters()) {
    CHECK(parameter.grad().scalar_type() == torch::kFloat);
  }

  lora.merge();
  lora.merge();
  CHECK(lora.is_merged());
  Zoo plain;
  plain.to(dtype);
  load_state_dict(plain, state_dict(zoo));
  const torch::Tensor merged = logits_of(zoo);
  CHECK_CLOSE(logits_of(plain), adapted, dtype == torch::kFloat ? 1e-5 : 0.05);
  {
    const auto off = lora.disable();
    for (const auto& [name, tensor] : before) CHECK_SAME(state_dict(zoo).at(name), tensor);
  }
  CHECK_SAME(logits_of(zoo), merged);

  lora.unmerge();
  for (const auto& [name, tensor] : before) CHECK_SAME(state_dict(zoo).at(name), tensor);
  CHECK_SAME(logits_of(zoo), adapted);

  lora.merge();
  zoo.head->weight.mul_(2);
  CHECK_FAILS(lora.unmerge(), "\"head\" has been changed");
}

TEST_CASE("A second adapter goes on a merged one, and not on any other") {
  Zoo zoo;
  const TempDir folder;
  Lora first = add_lora(zoo, "body");
  disturb(first);
  CHECK_FAILS(add_lora(zoo, "head"), "the model has an adapter");
  first.save(folder.path());
  first.merge();
  {
    const Lora second = load_lora(zoo, folder.path());
    CHECK_FAILS(first.unmerge(), "another adapter");
  }
  first.unmerge();
  CHECK(training_names(zoo).size() == first.parameters().size());
}

TEST_CASE("The reference model of a step runs between its forward and its backward") {
  Zoo zoo;
  Lora lora = add_lora(zoo, "body, line", {.modules_to_save = "head"});
  disturb(lora);
  logits_of(zoo).sin().sum().backward();
  const StateDict expected = take_gradients(zoo);

  const torch::Tensor loss = logits_of(zoo).sin().sum();
  torch::Tensor from_inside;
  {
    const auto off = lora.disable(), nested = lora.disable();
    CHECK_CLOSE(logits_of(zoo), from_peft().at("base"), 1e-5);
    from_inside = zoo.head(torch::ones({1, 4}, torch::requires_grad())).sum();
    CHECK_FAILS(lora.merge(), "disabled");
    CHECK_FAILS(lora.save(TempDir().path()), "disabled");
    const TempDir folder;
    CHECK_FAILS(Checkpointer(folder.path(), zoo, {}).save({1}), "Lora::disable");
  }
  loss.backward();
  check_all_close(take_gradients(zoo), expected, 0);
  CHECK_FAILS(from_inside.backward(), "modified by an inplace operation");
}

TEST_CASE("Dropout reaches the update's input, in training mode") {
  const bool dora = GENERATE(false, true);
  torch::nn::Sequential model(torch::nn::Linear(6, 5));
  const Lora lora = add_lora(model, "0", {.rank = 2, .alpha = 3, .dropout = 0.5, .dora = dora});
  disturb(lora);
  const auto at = [&](const char* name) { return get_parameter(model, name).detach().clone(); };
  const torch::Tensor x = torch::randn({7, 6}), w = at("0.weight");
  const torch::Tensor updated = w + 1.5 * at("0.lora_B").mm(at("0.lora_A"));
  const torch::Tensor merged =
      dora ? updated * (at("0.lora_magnitude_vector") / updated.norm(2, 1)).unsqueeze(1) : updated;
  const auto expected = [&](const torch::Tensor& kept) {
    return x.mm(w.t()) + at("0.bias") + kept.mm((merged - w).t());
  };
  torch::manual_seed(3);
  const torch::Tensor kept = ops::dropout(x, 0.5);
  torch::manual_seed(3);
  CHECK_CLOSE(model->forward(x), expected(kept), 1e-5);
  model->eval();
  CHECK_CLOSE(model->forward(x), expected(x), 1e-5);
}

TEST_CASE("Second derivatives are those of the merged model, also if the base trains") {
  Zoo zoo;
  zoo.to(torch::kDouble);
  Lora lora = add_lora(zoo, "body, turned", {.own_layers = WeightLayout::transposed});
  disturb(lora);
  zoo.turned->weight.requires_grad_(GENERATE(false, true));
  const torch::Tensor x = torch::randn({3, 8}, torch::kDouble).requires_grad_();
  const auto curvature = [&] {
    const torch::Tensor y = zoo.blocks[0](zoo.turned->forward(x)).sin().sum();
    const torch::Tensor slope = torch::autograd::grad({y}, {x}, {}, true, true)[0];
    return torch::autograd::grad({slope.square().sum()}, {x})[0];
  };
  const torch::Tensor adapted = curvature();
  lora.merge();
  CHECK_CLOSE(adapted, curvature(), 1e-10);
}

TEST_CASE("Stock layers are adapted on every thread, after a cast, and in InferenceMode") {
  Zoo zoo;
  const Lora lora = load_lora(zoo, fixture("lora/plain"));
  const torch::Tensor expected = from_peft().at("plain/logits");
  zoo.to(torch::kDouble);
  torch::Tensor elsewhere;
  std::thread([&] { elsewhere = logits_of(zoo); }).join();
  CHECK_CLOSE(elsewhere.to(torch::kFloat), expected, 1e-5);

  std::ostringstream text;
  text << zoo.line->weight;
  CHECK_THAT(text.str(), ContainsSubstring("CPUDoubleType{8,8,3}"));
  std::stringstream archive;
  torch::save(zoo.line, archive);
  torch::load(zoo.line, archive);
  std::thread([&] { elsewhere = logits_of(zoo); }).join();
  CHECK_CLOSE(elsewhere.to(torch::kFloat), expected, 1e-5);

  const c10::InferenceMode inference;
  CHECK_CLOSE(logits_of(zoo).to(torch::kFloat), expected, 1e-5);
  Zoo made_inside;
  CHECK_FAILS(load_lora(made_inside, fixture("lora/plain")), "made in InferenceMode");
  Lora inside = load_lora(made_inside, fixture("lora/patterns"));
  CHECK_CLOSE(logits_of(made_inside), from_peft().at("patterns/logits"), 1e-5);
  inside.merge();
  const auto off = inside.disable();
  CHECK_CLOSE(logits_of(made_inside), from_peft().at("base"), 1e-5);
}

TEST_CASE("A tied weight is refused before training") {
  const torch::Tensor ids = torch::arange(9);
  TiedModel registered(true), functional(false);
  CHECK_FAILS(add_lora(registered, "head", {.own_layers = WeightLayout::linear}),
              "shares its weight with \"table\"");
  CHECK_FAILS(add_lora(registered, "table"), "shares its weight with \"head\"");
  CHECK_FAILS(add_lora(registered, "mix", {.modules_to_save = "head"}), "both or neither");
  CHECK(add_lora(registered, "mix", {.modules_to_save = "head, table"}).parameters().size() == 3);

  torch::nn::ModuleList by_memory(torch::nn::Embedding(9, 4), torch::nn::Linear(4, 9));
  get_parameter(by_memory, "1.weight").set_data(get_parameter(by_memory, "0.weight"));
  CHECK_FAILS(add_lora(by_memory, "1"), "shares its weight with \"0\"");

  const TempDir folder;
  {
    const Lora lora = add_lora(functional, "table");
    CHECK_FAILS(functional.forward(ids), "also read outside that layer");
    disturb(lora);
    lora.save(folder.path());
  }
  // One that has been trained runs as in PEFT, on the table alone.
  Lora loaded = load_lora(functional, folder.path());
  CHECK_CLOSE(functional.forward(ids),
              functional.mix(functional.table(ids)).mm(functional.table->weight.detach().t()),
              1e-6);
  CHECK_FAILS(loaded.merge(), "also read outside that layer");

  TiedModel unseen(false);
  const LogCapture log;
  load_lora(unseen, folder.path()).merge();
  CHECK_THAT(log.lines.at(0), ContainsSubstring("before any forward"));
}

TEST_CASE("What cannot be adapted is refused, and nothing changes") {
  Zoo zoo;
  CHECK_FAILS(add_lora(zoo, "haed"), "\"head\"");
  CHECK_FAILS(add_lora(zoo, "head, norm"), "\"norm\" (BatchNorm1d) is no linear layer");
  CHECK_FAILS(add_lora(zoo, "turned"), "own_layers");
  CHECK_FAILS(add_lora(zoo, "attention.out_proj"), "Select the attention itself");
  CHECK_FAILS(add_lora(zoo, "attention", {.dora = true}), "DoRA is not defined");
  CHECK_FAILS(add_lora(zoo, "grouped", {.rank = 3}), "multiple of that");
  CHECK_FAILS(add_lora(zoo, "head", {.rank = 0}), "rank");
  CHECK_FAILS(add_lora(zoo, "head", {.alpha = NAN}), "alpha");
  CHECK_FAILS(add_lora(zoo, "head", {.dropout = 1}), "dropout");
  CHECK_FAILS(add_lora(zoo, "head", {.ranks = {{"line", 2}}}), "covers no adapted layer");
  CHECK_FAILS(add_lora(zoo, "head", {.alphas = {{"head", -1}}}), "the alpha of \"head\"");
  CHECK_FAILS(add_lora(zoo, "head", {.modules_to_save = "head"}), "leaves no layer");
  CHECK_FAILS(add_lora(torch::jit::Module("Scripted"), ""), "TorchScript");
  CHECK(training_names(zoo) == named_parameters(Zoo()).names());

  CHECK(add_lora(zoo, "body, !**.down").layers() ==
        std::vector<std::string>{"body.blocks.0.up", "body.blocks.1.up"});
}

TEST_CASE("An update that the model never reaches is reported") {
  Zoo zoo;
  // The weight is square, so only its use shows that this is the wrong way round.
  {
    const Lora wrong = add_lora(zoo, "turned", {.own_layers = WeightLayout::linear});
    CHECK_FAILS(logits_of(zoo), "own_layers");
  }
  const Lora lora = add_lora(zoo, "body");
  zoo.blocks[0](torch::ones({1, 8}));
  const LogCapture log;
  lora.save(TempDir().path());
  REQUIRE(log.lines.size() == 1);
  CHECK_THAT(log.lines[0], ContainsSubstring("\"body.blocks.1.up\", \"body.blocks.1.down\""));
}

TEST_CASE("A Lora outlives its model") {
  auto zoo = std::make_unique<Zoo>();
  Lora lora = load_lora(zoo, fixture("lora/patterns"));
  zoo.reset();
  const TempDir folder;
  lora.merge();
  lora.unmerge();
  lora.save(folder.path());
  const Lora moved = std::move(lora);
  CHECK_FAILS(lora.merge(), "moved from");  // NOLINT(bugprone-use-after-move)
  Zoo other;
  const Lora loaded = load_lora(other, folder.path());
  CHECK_CLOSE(logits_of(other), from_peft().at("patterns/logits"), 1e-5);
}
