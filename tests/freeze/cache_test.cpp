#include <thaw/core/autocast.h>
#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/hookable.h>
#include <thaw/hooks/hooks.h>
#include <thaw/train/adamw.h>

#include "freeze/models.h"

using freeze_tests::Names;
using thaw::FreezeSchedule;
using thaw::FrozenCache;
using thaw::testing::ContainsSubstring;
using Ids = std::vector<int64_t>;

namespace {

constexpr int64_t width = 8;

/// Mixes the positions of a row, under a mask.
struct MixerImpl : torch::nn::Module {
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(width, width));
  torch::nn::Dropout drop = register_module("drop", torch::nn::Dropout(0.2));
  int64_t rows_seen = 0;

  torch::Tensor forward(const torch::Tensor& x, const torch::Tensor& mask) {
    rows_seen += x.size(0);
    const auto scores = x.matmul(x.mT()).masked_fill(~mask.unsqueeze(1), -1e9);
    return drop(fc(scores.softmax(-1).matmul(x))).tanh();
  }
};
THAW_MODULE(Mixer);

struct StemImpl : torch::nn::Module {
  torch::nn::Embedding table = register_module("table", torch::nn::Embedding(50, width));
  torch::Tensor forward(const torch::Tensor& tokens) { return table(tokens); }
};
THAW_MODULE(Stem);

struct Tagger : torch::nn::Module {
  Stem stem = register_module("stem", Stem());
  Mixer lower = register_module("lower", Mixer());
  Mixer upper = register_module("upper", Mixer());
  torch::nn::Linear head = register_module("head", torch::nn::Linear(width, 3));

  torch::Tensor forward(const torch::Tensor& tokens, const torch::Tensor& mask) {
    const auto hidden = upper(lower(stem(tokens).mul_(2), mask), mask);
    return head((hidden * mask.unsqueeze(-1)).sum(1));
  }
};

/// Example i has i % 9 + 1 tokens, so one is as long as the model is wide.
torch::Tensor tokens_of(const Ids& ids) {
  std::vector<torch::Tensor> rows;
  for (const int64_t id : ids) rows.push_back((torch::arange(id % 9 + 1) * 7 + id) % 49 + 1);
  return torch::nn::utils::rnn::pad_sequence(rows, /*batch_first=*/true);
}

torch::Tensor plain(Tagger& model, const Ids& ids) {
  const auto tokens = tokens_of(ids);
  return model.forward(tokens, tokens != 0);
}

torch::Tensor cached(FrozenCache& cache, Tagger& model, const Ids& ids) {
  return cache.run({ids, tokens_of(ids) != 0}, [&] { return plain(model, ids); });
}

torch::nn::Sequential image_model() {
  namespace nn = torch::nn;
  return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(2, 4, 3)), nn::BatchNorm2d(4),
                        nn::ReLU(nn::ReLUOptions(true)), nn::Flatten(), nn::Linear(4 * 3 * 3, 2));
}

enum class Caching { off, on, emptied_often, tight_budget };

torch::Tensor weights_after_training(Caching caching) {
  torch::manual_seed(0);
  Tagger model;
  thaw::Freezer freezer(model, FreezeSchedule::top_down("stem, lower, upper", {.every = 8}));
  thaw::AdamW optimizer(model.parameters(), {.lr = 0.01, .eps = 1e-4});
  FrozenCache cache(model, "stem, lower, upper",
                    {.max_bytes = caching == Caching::tight_budget ? 5'000 : 1'000'000});
  for (int64_t step = 0; step < 28; ++step) {
    const Ids ids = {step % 10, (step * 3 + 1) % 10, (step * 7 + 5) % 10, 10 + step % 3};
    if (caching == Caching::emptied_often && step % 3 == 0) cache.clear();
    freezer.apply(step);
    optimizer.zero_grad();
    const auto logits = caching == Caching::off ? plain(model, ids) : cached(cache, model, ids);
    torch::cross_entropy_loss(logits, torch::tensor(ids) % 3).backward();
    optimizer.step();
  }
  CHECK((cache.stats().hits > 0) == (caching != Caching::off));
  return torch::nn::utils::parameters_to_vector(model.parameters());
}

}  // namespace

TEST_CASE("an example that comes again skips the frozen stages") {
  Tagger model;
  model.eval();
  const auto frozen = thaw::freeze(model, "stem, lower");
  const bool batch_misses = GENERATE(false, true);
  FrozenCache cache(model, "stem, lower, upper", {.batch_misses = batch_misses});
  cached(cache, model, {0, 7, 3});
  model.lower->rows_seen = 0;
  for (const Ids& ids : {Ids{7}, Ids{8, 3, 4, 4}, Ids{4, 0}}) {
    const auto expected = plain(model, ids);
    model.lower->rows_seen -= std::ssize(ids);
    CHECK_CLOSE(cached(cache, model, ids), expected, 1e-5);
  }
  CHECK(model.lower->rows_seen == (batch_misses ? 3 : 6));  // Alone, and together as a check.
  CHECK(model.upper->rows_seen == 17);
  CHECK(cache.stats().hits == 4);
  CHECK(cache.stats().misses == 6);
  CHECK(cache.stats().examples == 5);
  CHECK_FALSE(thaw::is_hooked(*model.lower));
}

TEST_CASE("training through thaws matches training without the cache, and ignores what it holds") {
  const thaw::testing::LogCapture quiet;
  const auto with_cache = weights_after_training(Caching::on);
  CHECK_CLOSE(with_cache, weights_after_training(Caching::off), 1e-5);
  CHECK_SAME(with_cache, weights_after_training(Caching::emptied_often));
  CHECK_SAME(with_cache, weights_after_training(Caching::tight_budget));
}

TEST_CASE("a row's bits do not depend on the batch that first held it") {
  const auto dtype = GENERATE(torch::kFloat32, torch::kBFloat16);
  const thaw::AutocastScope autocast(torch::kCPU, dtype);
  torch::manual_seed(0);
  Tagger model;
  model.eval();
  const auto frozen = thaw::freeze(model, "stem, lower");
  const Ids ids = {1, 5, 7, 2};
  FrozenCache cold(model, "stem, lower");
  FrozenCache warm(model, "stem, lower");
  cached(warm, model, {8, 17, 5, 11, 12, 13, 14, 15, 16, 18, 19, 20, 21, 1});
  cached(warm, model, {7});
  const auto logits = cached(cold, model, ids);
  CHECK(logits.scalar_type() == dtype);
  CHECK_SAME(cached(warm, model, ids), logits);
  CHECK_SAME(cached(cold, model, ids), logits);
  CHECK_CLOSE(logits, plain(model, ids), dtype == torch::kFloat32 ? 1e-5 : 2e-2);
}

TEST_CASE("the cache is dropped when what it was computed from changes") {
  torch::manual_seed(0);
  Tagger model;
  model.eval();
  model.lower->register_buffer("scale", torch::ones({1}));
  const auto frozen = thaw::freeze(model, "stem, lower");
  FrozenCache cache(model, "stem, lower, upper");
  const Ids ids = {2, 4};
  cached(cache, model, ids);
  std::optional<thaw::AutocastScope> autocast;
  int64_t hits = 0;
  SECTION("a weight is written") { model.stem->table->weight.mul_(3); }
  SECTION("a weight is replaced") { model.lower->fc->bias.set_data(torch::randn({width})); }
  SECTION("a buffer is written") { thaw::get_buffer(model, "lower.scale").add_(1); }
  SECTION("the dtype changes") { model.to(torch::kFloat64); }
  SECTION("a stage thaws") { model.lower->fc->bias.set_requires_grad(true); }
  SECTION("autocast begins") { autocast.emplace(torch::kCPU, torch::kBFloat16); }
  SECTION("but not when a weight that trains is written") {
    model.upper->fc->weight.detach().mul_(2);
    hits = 2;
  }
  CHECK_CLOSE(cached(cache, model, ids), plain(model, ids), autocast ? 2e-2 : 1e-5);
  CHECK(cache.stats().hits == hits);
}

TEST_CASE("the cache stays within its budget, and keeps what came first") {
  const thaw::testing::LogCapture log;
  Tagger model;
  const auto frozen = thaw::freeze(model, "stem, lower");
  FrozenCache cache(model, "stem, lower", {.max_bytes = 4'000});
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int64_t id = 8; id < 200; id += 9) cached(cache, model, {id});
  }
  const auto stats = cache.stats();
  CHECK((stats.bytes <= 4'000 && stats.bytes > stats.examples * 9 * width * 4));
  CHECK((stats.examples > 0 && stats.hits == stats.examples));
  CHECK(log.lines.size() == 1);
  cache.clear();
  CHECK(cache.stats().bytes == 0);
  CHECK_FAILS(FrozenCache(model, "stem", {.max_bytes = -1}), "max_bytes is negative");
}

TEST_CASE("an id that comes with other input is computed again, with a warning") {
  const thaw::testing::LogCapture log;
  Tagger model;
  model.eval();
  const auto frozen = thaw::freeze(model, "stem");
  FrozenCache cache(model, "stem");
  for (const int64_t example : {3, 12, 4}) {
    const thaw::Examples same_id(torch::tensor({0}), tokens_of({example}) != 0);
    CHECK_CLOSE(cache.run(same_id, [&] { return plain(model, {example}); }),
                plain(model, {example}), 1e-5);
  }
  CHECK(cache.stats().examples == 1);
  REQUIRE(log.lines.size() == 1);
  CHECK_THAT(log.lines[0], ContainsSubstring("example 0 came back with other input"));
}

TEST_CASE("a stock Sequential is cached unchanged, and in-place layers spoil nothing") {
  auto model = image_model();
  const auto frozen = thaw::freeze(model, "0, 1");
  FrozenCache cache(model, GENERATE("0, 1", "*", ""));
  const auto images = torch::randn({3, 2, 5, 5}).contiguous(torch::MemoryFormat::ChannelsLast);
  const auto look = thaw::on_output(model, "1", [](const thaw::Call&, const torch::Tensor& y) {
    CHECK(y.is_contiguous(torch::MemoryFormat::ChannelsLast));
  });
  const std::vector<size_t> ids = {5, 6, 7};
  for (int epoch = 0; epoch < 3; ++epoch) {
    CHECK_CLOSE(cache.run(ids, [&] { return model->forward(images); }), model->forward(images),
                1e-5);
  }
  CHECK(cache.stats().hits == 6);
}

TEST_CASE("compute caches a part that no hook reaches") {
  freeze_tests::Net net;
  FrozenCache cache(net, "stem, blocks");
  const auto x = torch::randn({4, 3});
  const auto features = [&] {
    return cache.compute(Ids{0, 1, 2, 3}, {x},
                         [&](const auto& rows) { return net.blocks->forward(net.stem(rows[0])); });
  };
  {
    const auto frozen = thaw::freeze(net, "stem, blocks");
    CHECK_FAILS(cache.run(Ids{0}, [] {}), R"(the stage "stem" did not run)");
    const auto first = features().clone();
    features().zero_();
    CHECK_SAME(features(), first);
    CHECK_CLOSE(first, net.blocks->forward(net.stem(x)), 1e-5);
  }
  CHECK(features().requires_grad());
  CHECK(cache.stats().hits == 8);
  CHECK(cache.stats().examples == 0);
}

TEST_CASE("compute caches TorchScript, trims attention masks, and keeps pooled rows whole") {
  torch::jit::Module pool("Pool");
  pool.register_parameter("weight", torch::randn({width, width}), false);
  pool.define(R"(
    def forward(self, x, mask, positions):
        return torch.matmul(mask[:, 0], x + positions)[:, 0].matmul(self.weight)
  )");
  const auto lower = [&](const std::vector<torch::Tensor>& in) {
    return pool.forward({in[0], in[1], in[2]}).toTensor();
  };
  const auto mask = tokens_of({7, 2, 8}) != 0;
  const std::vector inputs = {torch::randn({3, 9, width}),
                              mask.view({3, 1, 1, 9}).to(torch::kFloat),
                              torch::randn({1, 9, width})};
  FrozenCache cache(pool, "");
  for (int epoch = 0; epoch < 2; ++epoch) {
    CHECK_CLOSE(cache.compute({Ids{7, 2, 8}, mask}, inputs, lower), lower(inputs), 1e-5);
  }
  CHECK(cache.stats().hits == 3);
}

TEST_CASE("what cannot be cached runs as usual, and is reported once") {
  const thaw::testing::LogCapture log;
  Tagger model;
  std::string cause;
  std::optional<thaw::Freezer> frozen;
  SECTION("dropout is on") {
    frozen = thaw::freeze(model, "stem, lower", {.keep_dropout = true});
    cause = "must be in eval mode";
  }
  SECTION("something below it trains") {
    frozen = thaw::freeze(model, "lower");
    cause = "needs a gradient";
  }
  FrozenCache cache(model, "lower");
  for (int step = 0; step < 2; ++step) {
    torch::manual_seed(step);
    const auto expected = plain(model, {1, 2});
    torch::manual_seed(step);
    CHECK_SAME(cached(cache, model, {1, 2}), expected);
  }
  REQUIRE(log.lines.size() == 1);
  CHECK_THAT(log.lines[0], ContainsSubstring(cause));
}

TEST_CASE("stages may run in any order, more than once, and beside layers that train") {
  const thaw::testing::LogCapture quiet;
  Tagger model;
  model.eval();
  const auto frozen = thaw::freeze(model, "stem, upper");
  FrozenCache cache(model, "stem, upper");
  const auto tokens = tokens_of({1, 2});
  const auto twice = [&] { return model.stem(tokens) + model.stem(tokens.flip(1)); };
  const auto lower = [&](const auto& in) { return model.head(model.stem(in[0])); };
  for (int epoch = 0; epoch < 2; ++epoch) {
    CHECK_CLOSE(cached(cache, model, {1, 2}), plain(model, {1, 2}), 1e-5);
    CHECK_SAME(cache.run(Ids{1, 2}, twice), twice());
  }
  CHECK(cache.compute(Ids{1, 2}, {tokens}, lower).requires_grad());
}

TEST_CASE("a call that does not fit the model is an error, and leaves no hook behind") {
  Tagger model;
  const auto frozen = thaw::freeze(model, "stem");
  const auto forward = [&] { return plain(model, {1, 3}); };
  FrozenCache cache(model, "stem");
  CHECK_FAILS(cache.run(Ids{1, 2}, [] {}), R"("stem" did not run)");
  CHECK_FAILS(cache.run(Ids{1, 2, 3}, forward), "there are 3 ids");
  CHECK_FAILS(cache.run({Ids{1, 2}, torch::ones({3, 3})}, forward), "the mask has shape [3, 3]");
  CHECK_FAILS(cache.run(torch::ones({2}), forward), "tensor of integers");
  CHECK_FAILS(FrozenCache(model, "stme"), R"(no module matches "stme")");
  CHECK((!thaw::is_hooked(*model.stem) && cache.stats().examples == 0));
}

TEST_CASE("a GPU's outputs can be kept on the CPU", "[cuda]") {
  const auto gpu = thaw::testing::cuda_device();
  auto model = image_model();
  model->to(gpu, torch::kFloat64);
  const auto frozen = thaw::freeze(model, "0, 1");
  FrozenCache cache(model, "*", {.device = torch::kCPU});
  const auto images = torch::randn({3, 2, 5, 5}, torch::device(gpu).dtype(torch::kFloat64));
  const auto forward = [&] { return model->forward(images); };
  const auto first = cache.run(torch::arange(3, gpu), forward);
  CHECK_SAME(cache.run(torch::arange(3, gpu), forward), first);
  CHECK_CLOSE(first, forward(), 1e-10);
  CHECK(cache.stats().hits == 3);
}
