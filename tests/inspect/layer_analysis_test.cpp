#include <malloc.h>

#include <thaw/analysis/cka.h>
#include <thaw/hooks/nn.h>
#include <thaw/inspect/layer_analysis.h>

#include "support/testing.h"

namespace {

torch::nn::Sequential token_model() {
  return torch::nn::Sequential(torch::nn::Linear(5, 8), torch::nn::Dropout(),
                               torch::nn::ReLU(torch::nn::ReLUOptions(true)),
                               torch::nn::Linear(8, 2));
}

struct Tokens {
  explicit Tokens(int64_t count)
      : labels(torch::randint(3, {count})),
        mask(torch::arange(4) < torch::randint(1, 5, {count, 1})),
        x((torch::randn({count, 4, 5}) + torch::one_hot(labels, 5).unsqueeze(1))
              .where(mask.unsqueeze(2), NAN)) {}

  /// The mean over real tokens of layer 0 or 3, worked out without hooks.
  torch::Tensor pooled(const torch::nn::Sequential& model, const std::string& layer) const {
    auto y = model->ptr(0)->as<torch::nn::Linear>()->forward(x);
    if (layer == "3") y = model->ptr(3)->as<torch::nn::Linear>()->forward(y.relu());
    return y.detach().nanmean(1);
  }

  torch::Tensor labels;
  torch::Tensor mask;
  torch::Tensor x;
};

thaw::LayerBatch rows_of(const Tokens& data, int64_t begin, torch::nn::Sequential& model,
                         torch::nn::Sequential& reference) {
  const auto x = data.x.slice(0, begin, begin + 16);
  return {.forward = [x, &model] { model->forward(x); },
          .reference_forward = [x, &reference] { reference->forward(x); },
          .labels = data.labels.slice(0, begin, begin + 16),
          .mask = data.mask.slice(0, begin, begin + 16).to(torch::kInt64)};
}

}  // namespace

TEST_CASE("layer analysis in batches equals probes and CKA of the pooled outputs") {
  torch::manual_seed(0);
  auto model = token_model();
  auto reference = token_model();
  const Tokens train(100);
  const Tokens test(200);
  const thaw::LinearProbeOptions options{.alpha = 30, .standardize = false};

  thaw::LayerAnalysis analysis(model, "0, 3", {.reference = reference, .probe = options});
  for (int64_t i = 0; i < 100; i += 16) analysis.fit(rows_of(train, i, model, reference));
  CHECK_FALSE(analysis.results()[0].accuracy);
  for (int64_t i = 0; i < 200; i += 16) analysis.score(rows_of(test, i, model, reference));

  const auto results = analysis.results();
  REQUIRE(results.size() == 2);
  CHECK(results[0].features == 8);
  CHECK(results[0].accuracy.value() > 0.6);
  for (const thaw::LayerResult& layer : results) {
    const auto accuracy = [&](const torch::nn::Sequential& of) {
      thaw::LinearProbe probe;
      probe.add(train.pooled(of, layer.name), train.labels);
      const auto predicted = probe.fit(options).classify(test.pooled(of, layer.name));
      return predicted.eq(test.labels).sum().item<double>() / 200;
    };
    CHECK(layer.accuracy == accuracy(model));
    CHECK(layer.reference_accuracy == accuracy(reference));
    CHECK(layer.cka.value() == Catch::Approx(thaw::linear_cka(test.pooled(model, layer.name),
                                                              test.pooled(reference, layer.name)))
                                   .epsilon(1e-6));
  }
  CHECK(model->is_training());
  CHECK(reference[1]->is_training());
}

TEST_CASE("layer analysis averages channels over positions, or pools as it is told") {
  torch::manual_seed(0);
  torch::nn::Conv2d model(2, 3, 1);
  torch::nn::Conv2d reference(2, 4, 1);
  const auto x = torch::randn({20, 2, 3, 5});
  const auto compare = [&](const thaw::LayerAnalysisOptions& options) {
    thaw::LayerAnalysis analysis(model, "", options);
    analysis.score({.forward = [&] { model(x); }, .reference_forward = [&] { reference(x); }});
    return analysis.results().at(0);
  };
  const auto averaged = compare({.reference = reference});
  CHECK_FALSE(averaged.accuracy);
  CHECK(averaged.cka.value() ==
        Catch::Approx(thaw::linear_cka(model(x).mean({2, 3}), reference(x).mean({2, 3}))));
  const auto flat =
      compare({.reference = reference, .pool = [](const at::Tensor& y) { return y.flatten(1); }});
  CHECK(flat.features == 45);
  CHECK(flat.cka.value() ==
        Catch::Approx(thaw::linear_cka(model(x).flatten(1), reference(x).flatten(1))));
}

TEST_CASE("layer analysis refuses a bad batch and does not count it") {
  torch::manual_seed(0);
  auto model = token_model();
  auto reference = token_model();
  const Tokens data(32);
  CHECK_FAILS(thaw::LayerAnalysis(model, "9"), "no module matches");
  CHECK_FAILS(thaw::LayerAnalysis(model, "3", {.reference = reference[0]}), "no module matches");
  CHECK_FAILS(thaw::LayerAnalysis(model, "3", {.probe = {.alpha = -1}}), "alpha is -1");

  thaw::LayerAnalysis analysis(model, "0, 3", {.reference = reference});
  const thaw::LayerBatch good = rows_of(data, 0, model, reference);
  CHECK_FAILS(analysis.fit({}), "no forward");
  CHECK_FAILS(analysis.fit({.forward = good.forward}), "no labels");
  CHECK_FAILS(analysis.fit({.forward = good.forward, .labels = torch::ones({16})}), "class number");
  CHECK_FAILS(analysis.fit({.forward = good.forward, .labels = data.labels}), "one row for each");
  CHECK_FAILS(analysis.fit({.forward = good.forward, .labels = good.labels, .mask = data.mask}),
              "the mask has shape [32, 4]");
  CHECK_FAILS(analysis.score({.forward = good.forward, .labels = good.labels}), "nothing to score");
  analysis.fit(good);
  CHECK_FAILS(analysis.fit({.forward = good.forward, .labels = good.labels}), "every batch");
  analysis.score(good);
  CHECK_FAILS(analysis.fit(good), "scoring has begun");

  const auto before = analysis.results();
  model[3]->as<torch::nn::Linear>()->bias.detach().fill_(NAN);
  CHECK_FAILS(analysis.score(rows_of(data, 16, model, reference)),
              R"(thaw::LayerAnalysis::score: in "3", the features hold a NaN)");
  CHECK(analysis.results()[0].cka == before[0].cka);
}

#ifdef __GLIBC__
TEST_CASE("the memory of a layer analysis does not grow with the examples") {
  torch::nn::Sequential model(torch::nn::Linear(4, 64));
  torch::nn::Sequential reference(torch::nn::Linear(4, 64));
  const auto x = torch::randn({256, 4});
  const thaw::LayerBatch batch{.forward = [&] { model->forward(x); },
                               .reference_forward = [&] { reference->forward(x); },
                               .labels = torch::arange(256) % 2};
  thaw::LayerAnalysis analysis(model, "0", {.reference = reference});
  for (const auto phase : {&thaw::LayerAnalysis::fit, &thaw::LayerAnalysis::score}) {
    const auto bytes_after = [&](int batches) {
      for (int i = 0; i < batches; ++i) (analysis.*phase)(batch);
      const auto heap = mallinfo2();
      return heap.uordblks + heap.hblkhd;
    };
    const size_t early = bytes_after(20);
    CHECK(bytes_after(200) < early + 500'000);  // Keeping the features would take 26 MB.
  }
}
#endif

TEST_CASE("positions are pooled and features are not, wherever they lie") {
  namespace nn = torch::nn;
  torch::manual_seed(0);
  const auto swap = [](const torch::Tensor& x) { return x.transpose(1, 2); };
  nn::Sequential model(nn::Conv1d(6, 6, 1), nn::ReLU(), nn::Functional(swap), nn::Linear(6, 6),
                       nn::Functional(swap));
  const auto labels = torch::arange(60) % 2;
  const auto x = torch::randn({60, 6, 6}) / 10 + torch::randn({2, 6, 1}).index({labels});
  for (const auto& [layer, positions] :
       {std::pair{"0", 2}, {"1", 2}, {"2", 1}, {"3", 1}, {"4", 2}}) {
    const auto figures = [&, layer = layer](const thaw::LayerAnalysisOptions& options) {
      thaw::LayerAnalysis analysis(model, layer, options);
      analysis.score({.forward = [&] { model->forward(x); },
                      .reference_forward = [&] { model->forward(x.sin() * x); }});
      return analysis.results()[0].cka.value();
    };
    const auto mean = [dim = positions](const torch::Tensor& y) { return y.mean(dim); };
    CHECK(figures({.reference = model}) ==
          Catch::Approx(figures({.reference = model, .pool = mean})));
  }
}

TEST_CASE("a sequence-first layer is pooled over its length, also where that is the batch size") {
  torch::manual_seed(0);
  thaw::nn::GRU rnn(3, 4);
  const auto x = torch::randn({8, 8, 3});
  thaw::LayerAnalysis analysis(rnn, "", {.reference = rnn});
  analysis.score({.forward = [&] { rnn(x); }, .reference_forward = [&] { rnn(x.abs()); }});
  CHECK(analysis.results()[0].cka.value() ==
        Catch::Approx(
            thaw::linear_cka(std::get<0>(rnn(x)).mean(0), std::get<0>(rnn(x.abs())).mean(0))));
}
