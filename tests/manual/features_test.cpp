// The first table of docs/features.md, column by column.
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "manual/setting.h"

using namespace thaw::testing;

namespace {

using Forward = std::function<torch::Tensor()>;

/// `forward` gives two rows, and `layer` is the first of the model to have weights.
template <class Model>
void check_what_every_model_has(Model& model, const std::string& layer, const Forward& forward) {
  const torch::Tensor weight = thaw::get_parameter(model, layer + ".weight");
  const torch::Tensor plain = forward();
  const auto gradient = [&](const torch::Tensor& y) {
    weight.mutable_grad().reset();
    y.sin().sum().backward();
    return weight.grad().clone();
  };
  {
    auto probe = thaw::probe(model, layer, {.gradients = true});
    thaw::NanGuard guard(model);
    CHECK_CLOSE(gradient(forward()), gradient(plain), 1e-5);
    CHECK(probe.gradient(layer).sizes() == probe[layer].sizes());
    CHECK_FALSE(guard.fault());

    const thaw::AutocastScope autocast(torch::kCPU, torch::kBFloat16);
    const torch::Tensor rounded = forward().to(torch::kFloat);
    CHECK(probe[layer].size(0) == 2);
    CHECK_CLOSE(rounded, plain, 0.1);
    CHECK_FALSE(rounded.equal(plain));
  }
  CHECK_CLOSE(gradient(thaw::recompute(forward)), gradient(forward()), 1e-5);

  thaw::LayerAnalysis analysis(model, layer);
  const thaw::LayerBatch batch{.forward = [&] { forward(); }, .labels = torch::tensor({0, 1})};
  analysis.fit(batch);
  analysis.score(batch);
  CHECK(analysis.results().at(0).accuracy == 1.0);

  thaw::AdamW optimizer(thaw::parameter_groups(model), {.lr = 0.1});
  const thaw::Checkpointer checkpoints("run", model, {.optimizer = &optimizer});
  const torch::Tensor before = weight.detach().clone();
  checkpoints.save({});
  optimizer.step();
  CHECK_FALSE(weight.equal(before));
  REQUIRE(checkpoints.resume());
  CHECK_SAME(weight, before);
}

template <class Model>
void check_changes(Model& model, const std::string& layer, const Forward& forward, bool allowed) {
  const torch::Tensor weight = thaw::get_parameter(model, layer + ".weight");
  const torch::Tensor plain = forward();
  const auto zeros = [](const thaw::Call&, const torch::Tensor& y) { return y * 0; };
  const std::map<std::string, std::function<bool()>> features = {
      {"a hook that changes an output",
       [&] {
         const auto hook = thaw::on_output(model, layer, zeros);
         return !forward().equal(plain);
       }},
      {"a hook that changes a gradient",
       [&] {
         const auto hook = thaw::on_output_gradient(model, layer, zeros);
         weight.mutable_grad().reset();
         forward().sin().sum().backward();
         return weight.grad().eq(0).all().item<bool>();
       }},
      {"recompute_modules",
       [&] {
         const auto handle = thaw::recompute_modules(model, layer);
         return forward().equal(plain);
       }},
      {"FrozenCache::run", [&] {
         const auto frozen = thaw::freeze(model, layer);
         thaw::FrozenCache cache(model, layer);
         for (int epoch = 0; epoch < 2; ++epoch) cache.run(torch::tensor({0, 1}), forward);
         return cache.stats().hits == 2;
       }}};
  for (const auto& [name, works] : features) {
    INFO(name);
    if (allowed) {
      CHECK(works());
    } else {
      CHECK_THROWS_AS(works(), thaw::Error);
    }
  }
}

template <class Linear>
struct TwoLayers : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return second(first(x).tanh()); }

  Linear first = register_module("first", Linear(4, 4));
  Linear second = register_module("second", Linear(4, 4));
};

}  // namespace

TEST_CASE_METHOD(Page, "features.md") {
  const auto x = torch::randn({2, 4});
  const auto check_column = [](auto& model, const std::string& layer, bool changes,
                               const Forward& forward) {
    check_changes(model, layer, forward, changes);
    check_what_every_model_has(model, layer, forward);
  };
  SECTION("stock layers") {
    TwoLayers<torch::nn::Linear> model;
    check_column(model, "first", true, [&] { return model.forward(x); });
  }
  SECTION("stock layers in a Sequential") {
    torch::nn::Sequential model(torch::nn::Linear(4, 4), torch::nn::Linear(4, 4));
    check_column(model, "0", true, [&] { return model->forward(x); });
  }
  SECTION("hookable layers") {
    TwoLayers<thaw::nn::Linear> model;
    check_column(model, "first", true, [&] { return model.forward(x); });
  }
  SECTION("TorchScript") {
    auto model = torch::jit::load(fixture("hooks/scripted.pt"));
    const torch::jit::GraphOptimizerEnabledGuard as_written(false);
    check_column(model, "blocks.0.fc", false, [&] { return model.forward({x}).toTensor(); });
  }
  SECTION("thaw's encoder") {
    auto model = thaw::text::load_encoder(fixture("models/tiny-bert"));
    const auto ids = torch::tensor({{5, 6}, {7, 8}});
    check_column(model, "embeddings.word_embeddings", true,
                 [&] { return model->forward({ids}).pooler_output; });
  }
}
