// Every feature on models that know nothing of thaw, inside a FastScope and outside.
#include <thaw/thaw.h>

#include "support/plain_models.h"
#include "support/testing.h"

namespace {

using torch::Tensor;

struct Subject {
  std::shared_ptr<torch::nn::Module> model;
  std::function<Tensor()> forward;
  std::string stages;  // Its lowest parts.
  std::string block;   // One above them.
};

/// For a batch of six.
Subject make_subject(const std::string& name, double dropout) {
  torch::manual_seed(0);
  const auto ids = torch::randint(20, {6, 48}, torch::kLong);
  const auto images = torch::randn({6, 3, 8, 8});
  const auto of = [](auto model, const char* stages, const char* block, auto... inputs) {
    return Subject{model.ptr(), [=]() mutable { return model(inputs...); }, stages, block};
  };
  if (name == "GPT")
    return of(plain::Gpt(20, 128, 4, 2, dropout), "table, blocks.0", "blocks.1", ids);
  if (name == "ViT")
    return of(plain::Vit(192, dropout), "patches, block0", "block1.attention", images);
  if (name == "U-Net") return of(plain::UNet(), "down, bottom", "up", images);
  if (name == "DCGAN") return of(plain::Generator(), "first", "rest.2", torch::randn({6, 5, 1, 1}));
  return of(plain::Tagger(), "table", "lstm", ids, torch::tensor({3, 48, 7, 1, 9, 20}));
}

std::string each_model() { return GENERATE("GPT", "ViT", "U-Net", "DCGAN", "tagger"); }

Tensor gradients_of(const Subject& subject, const Tensor& output) {
  subject.model->zero_grad();
  output.sin().mean().backward();
  std::vector<Tensor> all;
  for (const auto& parameter : subject.model->parameters()) {
    if (parameter.grad().defined()) all.push_back(parameter.grad().flatten());
  }
  return torch::cat(all);
}

}  // namespace

TEST_CASE("probes on all modules of a plain model see them run, and change no bit") {
  const Subject subject = make_subject(each_model(), 0.1);
  const thaw::FastScope fast(GENERATE(false, true));
  torch::manual_seed(1);
  const Tensor expected = gradients_of(subject, subject.forward());
  std::vector<thaw::ProbeEntry> entries;
  for (const auto& [name, route] : thaw::hook_routes(subject.model)) {
    const auto module = thaw::get_submodule(subject.model, name);
    if (route != thaw::HookRoute::none) entries.emplace_back(name);
    CAPTURE(name);
    CHECK((route != thaw::HookRoute::none || module.type_name() == "Dropout" ||
           module.type_name() == "ModuleList"));
  }
  thaw::Probe probe(subject.model, entries);
  torch::manual_seed(1);
  const Tensor output = subject.forward();
  CHECK_SAME(probe[""], output);
  for (const auto& entry : entries) CHECK(!probe.latest().calls(entry.selector).empty());
  CHECK_SAME(gradients_of(subject, output), expected);
}

TEST_CASE("an edited block of a plain model is recomputed after its scopes have ended") {
  const Subject subject = make_subject(each_model(), 0.1);
  const bool is_fast = GENERATE(false, true);
  const auto autocast = GENERATE(torch::kFloat, torch::kBFloat16);
  const auto gradients = [&](bool edits, bool recomputes) {
    torch::manual_seed(1);
    Tensor output;
    {
      const thaw::FastScope fast(is_fast);
      const thaw::AutocastScope precision(torch::kCPU,
                                          subject.block == "lstm" ? torch::kFloat : autocast);
      thaw::HookHandle edit, recomputation;
      if (edits)
        edit = thaw::on_output(subject.model, subject.block,
                               [](const thaw::Call&, Tensor y) { return y.tanh(); });
      if (recomputes) recomputation = thaw::recompute_modules(subject.model, subject.block);
      output = subject.forward();
    }
    return gradients_of(subject, output);
  };
  const Tensor expected = gradients(true, false);
  CHECK(thaw::testing::max_error(gradients(false, false), expected) > 0);
  CHECK_SAME(gradients(true, true), expected);
}

TEST_CASE("the cache skips the frozen blocks of a plain model") {
  const thaw::testing::LogCapture log;
  const std::string name = each_model();
  const Subject subject = make_subject(name, 0);
  const auto frozen =
      thaw::freeze(subject.model, subject.stages + (name == "GPT" ? ", positions" : ""));
  thaw::FrozenCache cache(subject.model, subject.stages);
  const Tensor expected = gradients_of(subject, subject.forward());
  for (const bool is_fast : {false, false, true, true}) {
    const thaw::FastScope fast(is_fast);
    CHECK_CLOSE(gradients_of(subject, cache.run(torch::arange(6), subject.forward)), expected,
                1e-4);
  }
  CHECK(cache.stats().hits == 12);
}

TEST_CASE("a plain model in a FastScope resumes exactly") {
  const thaw::testing::LogCapture quiet;
  const thaw::testing::TempDir dir;
  const auto train = [&](const std::string& folder, int64_t steps) {
    const Subject subject = make_subject("GPT", 0.1);
    thaw::AdamW optimizer(subject.model->parameters());
    const thaw::Checkpointer checkpoints(dir / folder, subject.model, {.optimizer = &optimizer});
    const thaw::FastScope fast;
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < steps;) {
      gradients_of(subject, subject.forward());
      optimizer.step();
      checkpoints.save({.step = ++step});
    }
    return torch::nn::utils::parameters_to_vector(subject.model->parameters());
  };
  train("broken", 2);
  CHECK_SAME(train("broken", 4), train("whole", 4));
}

TEST_CASE("a layer that is called twice and a tied head are edited as themselves") {
  torch::manual_seed(0);
  plain::DoubleConv block(3, 4);
  const auto x = torch::randn({2, 3, 4, 4});
  const auto twice = [](const thaw::Call&, Tensor y) { return y * 2; };
  const auto expected =
      2 * block->again((2 * block->again(block->norm(block->first(x)).relu())).tanh());
  const auto again = thaw::on_output(block, "again", twice);
  CHECK_SAME(block(x), expected);

  plain::Gpt gpt(20, 8, 2, 1, 0);
  const auto ids = torch::randint(20, {2, 5}, torch::kLong);
  const auto logits = gpt(ids);
  const auto head = thaw::on_output(gpt, "head", twice);
  CHECK_SAME(gpt(ids), 2 * logits);
}
