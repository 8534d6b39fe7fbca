#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/softmax/head.h>

#include "weights/models.h"

namespace thaw::testing {
namespace {

LoadReport report_of_failure(const ModuleRef& model, const StateDict& weights,
                             const LoadOptions& options = {}) {
  const StateDict before = snapshot(model);
  LoadReport report;
  try {
    load_state_dict(model, weights, options);
    FAIL("the load succeeded");
  } catch (const LoadError& error) {
    report = error.report();
  }
  CHECK(holds(model, before));
  return report;
}

struct TiedModel : torch::nn::Module {
  TiedModel() { register_parameter("head", register_parameter("table", torch::randn({5, 3}))); }
};

}  // namespace

TEST_CASE("state_dict has PyTorch's names and order, and shares the model's memory") {
  const torch::nn::Sequential model(torch::nn::BatchNorm1d(3),
                                    torch::nn::Linear(torch::nn::LinearOptions(3, 2).bias(false)));
  const StateDict weights = state_dict(model);
  CHECK(weights.names() == Names{"0.weight", "0.bias", "0.running_mean", "0.running_var",
                                 "0.num_batches_tracked", "1.weight"});
  CHECK_FALSE(weights.at("1.weight").requires_grad());
  CHECK(weights.at("1.weight").data_ptr() == get_parameter(model, "1.weight").data_ptr());
}

TEST_CASE("loading keeps each tensor's identity, dtype and requires_grad") {
  Parent model = classifier();
  model.to(torch::kFloat64);
  const auto weight = get_parameter(model, "body.weight").requires_grad_(false);
  const auto version = weight._version();
  const StateDict weights = snapshot(classifier());
  const LoadReport report = load_state_dict(model, weights);
  CHECK(report.loaded == weights.names());
  CHECK(report.summary() == "loaded 4 tensors");
  CHECK(weight.equal(weights.at("body.weight").to(torch::kFloat64)));
  CHECK(weight._version() > version);
  CHECK_FALSE(weight.requires_grad());
  CHECK(get_parameter(model, "head.weight").requires_grad());
  CHECK(get_parameter(model, "head.weight").is_leaf());
}

TEST_CASE("missing and unexpected names fail a strict load, and are reported by a partial one") {
  const Parent model = classifier();
  StateDict weights = snapshot(classifier());
  weights.rename("head.bias", "head.offset");
  CHECK_FAILS(load_state_dict(model, weights), R"(missing "head.bias"; unexpected "head.offset")");
  const LoadReport failed = report_of_failure(model, weights);
  CHECK(failed.missing == Names{"head.bias"});
  CHECK(failed.unexpected == Names{"head.offset"});

  const auto bias = get_parameter(model, "head.bias").clone();
  const LoadReport report = load_state_dict(model, weights, {.strict = false});
  CHECK(report.summary() == R"(loaded 3 tensors; missing "head.bias"; unexpected "head.offset")");
  CHECK_SAME(get_parameter(model, "head.weight"), weights.at("head.weight"));
  CHECK_SAME(get_parameter(model, "head.bias"), bias);
}

TEST_CASE("a wrong shape is an error with both shapes, also when not strict") {
  const Parent model = classifier(9);
  const StateDict weights = snapshot(classifier(4));
  const LoadOptions options{.strict = GENERATE(true, false)};
  CHECK_FAILS(load_state_dict(model, weights, options), "[4, 4] in the weights but [9, 4]");
  CHECK(report_of_failure(model, weights, options).mismatched == Names{"head.weight", "head.bias"});
}

TEST_CASE("a tensor that cannot be copied is found before anything changes") {
  Parent model = classifier();
  model.register_buffer("count", torch::zeros({2}, torch::kLong));
  model.register_buffer("wide", torch::zeros({1}).expand({3}));
  const auto fails = [&](const std::string& name, const at::Tensor& value, const char* cause) {
    StateDict weights = snapshot(classifier());
    weights.set(name, value);
    CHECK_FAILS(load_state_dict(model, weights, {.strict = false}), cause);
    CHECK(report_of_failure(model, weights, {.strict = false}).mismatched == Names{name});
  };
  fails("count", torch::rand({2}), "is Float in the weights but Long");
  fails("wide", torch::rand({3}), "expanded");
  fails("head.bias", torch::rand({2}, torch::kComplexFloat), "ComplexFloat");
  fails("head.bias", torch::rand({1}), "[1] in the weights");
  fails("head.bias", torch::rand({2}).to_sparse(), "not a dense tensor");
  fails("head.bias", torch::empty({2}, torch::kMeta), "holds no data");
  fails("head.bias", at::Tensor(), "holds no data");
}

TEST_CASE("weights of which no name matches are an error that says what would help") {
  const Parent model = classifier();
  CHECK_FAILS(load_state_dict(model, {}, {.strict = false}), "no name matches");
  CHECK_FAILS(load_state_dict(model, snapshot(classifier(), "student."), {.strict = false}),
              "Try {.prefix = \"student\"}");
  CHECK_FAILS(load_state_dict(model, snapshot(linear()), {.strict = false}), "submodule \"body\"");
  CHECK(report_of_failure(model, snapshot(linear())).unexpected == Names{"weight", "bias"});
  CHECK(load_state_dict(torch::nn::ReLU(), {}).loaded.empty());
}

TEST_CASE("any name of a tied tensor loads it, and unequal values are an error") {
  const TiedModel model;
  const auto value = torch::randn({5, 3});
  CHECK(load_state_dict(model, {{GENERATE("head", "table"), value}}).loaded ==
        Names{"table", "head"});
  CHECK(holds(model, {{"head", value}, {"table", value}}));

  CHECK_FAILS(load_state_dict(model, {{"table", value}, {"head", value + 1}}), "tied to \"table\"");
  report_of_failure(model, {{"table", value + 2}, {"head", value + 1}}, {.strict = false});

  value[0][0] = NAN;
  CHECK(load_state_dict(model, {{"table", value}, {"head", value.clone()}}).loaded.size() == 2);
}

TEST_CASE("a model's own tensors can be loaded into other places of it") {
  const Parent model = classifier(4);
  const StateDict before = snapshot(model);
  load_state_dict(model, state_dict(model), {.renames = {{"body", "head"}, {"head", "body"}}});
  CHECK(holds(model, {{"head.weight", before.at("body.weight")},
                      {"body.weight", before.at("head.weight")}}));
}

TEST_CASE("a state dict that follows the model is no snapshot, and a clone is one") {
  Parent model = classifier();
  model.register_buffer("graph", torch::eye(2).to_sparse());
  model.register_buffer("empty", torch::zeros({0}));
  const StateDict alias = state_dict(model);
  const StateDict best = alias.clone();
  get_parameter(model, "head.bias").detach().add_(1);
  CHECK_FAILS(load_state_dict(model, alias), "StateDict::clone");
  load_state_dict(model, best);
  CHECK_SAME(get_parameter(model, "head.bias"), best.at("head.bias"));
  CHECK_FALSE(best.at("head.bias").is_alias_of(alias.at("head.bias")));

  const StateDict tied = state_dict(TiedModel()).clone();
  CHECK(tied.at("head").is_same(tied.at("table")));
}

TEST_CASE("a cast may round a weight, but not change it") {
  torch::nn::Module model;
  model.register_parameter("half", torch::zeros({2}, torch::kHalf));
  model.register_parameter("single", torch::zeros({2}));
  model.register_buffer("mask", torch::zeros({2}));
  model.register_buffer("count", torch::zeros({2}, torch::kChar));
  const auto load = [&](const std::string& name, const at::Tensor& value) {
    return load_state_dict(model, {{name, value}}, {.strict = false}).loaded;
  };
  CHECK_FAILS(load("half", torch::tensor({1e5, 1.0})),
              "holds 100000, which the model's Half cannot");
  CHECK_FAILS(load("half", torch::tensor({-1e5F, NAN})), "holds -100000");
  CHECK_FAILS(load("half", torch::tensor({1e6, 1.0}).to(torch::kBFloat16)), "cannot hold");
  CHECK_FAILS(load("single", torch::full({2}, 1e300, torch::kDouble)), "cannot hold");
  CHECK_FAILS(load("count", torch::tensor({300, 1})), "holds 300");
  for (const auto dtype : {torch::kChar, torch::kByte, torch::kBool, torch::kInt}) {
    CHECK_FAILS(load("single", torch::ones({2}, dtype)), "quantised");
  }
  const StateDict scaled{{"single", torch::ones({2}).to(torch::kFloat8_e4m3fn)},
                         {"single_scale", torch::ones({})}};
  CHECK_FAILS(load_state_dict(model, scaled, {.strict = false}), "quantised");

  CHECK(load("half", torch::tensor({65504.0F, -INFINITY})).size() == 1);
  CHECK(load("half", torch::tensor({1e-9, 0.1})).size() == 1);
  CHECK(load("mask", torch::ones({2}, torch::kBool)).size() == 1);
  CHECK(load("count", torch::tensor({-128, 127})).size() == 1);
}

TEST_CASE("weight_norm, pruning and a compiled submodule load as the layers that they stand for") {
  torch::nn::ModuleList model;
  for (int i = 0; i < 5; ++i) model->push_back(torch::nn::Linear(3, 2));
  const auto path = fixture("weights_files/reparametrized.pt");
  CHECK(load_weights(model, path).loaded.size() == 10);
  const StateDict expected = read_state_dict(fixture("weights_files/reparametrized.safetensors"));
  for (size_t i = 0; i < 5; ++i) {
    CHECK_CLOSE(model->at<torch::nn::LinearImpl>(i).forward(expected.at("x")),
                expected.at(std::to_string(i)), 1e-6);
  }
  CHECK_FAILS(load_weights(model, path, {.adapt_names = false}), "\"0.weight_g\"");
}

TEST_CASE("no error advises what would leave a layer unloaded") {
  const Parent model = classifier();
  const auto message = [&](const std::function<void(StateDict&)>& edit) {
    StateDict weights = snapshot(classifier());
    edit(weights);
    try {
      load_state_dict(model, weights);
    } catch (const LoadError& error) {
      return std::string(error.what());
    }
    return std::string("strict");
  };
  const auto advises = [&](const std::function<void(StateDict&)>& edit) {
    const std::string text = message(edit);
    return text.find("strict") != text.npos || text.find("exclude") != text.npos;
  };
  CHECK_FALSE(advises([](auto& w) { w.rename("body.weight", "body.weight_orig"); }));
  CHECK_FALSE(advises([](auto& w) { w.erase("body.weight"); }));
  CHECK_FALSE(advises([](auto& w) { w.set("body.bias", torch::ones({9})); }));
  CHECK_FALSE(advises([](auto& w) { w.set("body.lora_A.weight", torch::ones({9})); }));
  CHECK_THAT(message([](auto& w) { w.set("decoder.weight", torch::ones({9})); }),
             ContainsSubstring("`exclude`"));
}

TEST_CASE("tensors that are excluded may be of any kind") {
  const LogCapture quiet;
  const torch::nn::Linear model(torch::nn::LinearOptions(2, 2).bias(false));
  load_weights(model, fixture("weights_files/special.pt"), {.exclude = "coo, csr, csc, meta"});
  CHECK_SAME(model->weight, torch::tensor({{0.0, 2.0}, {3.0, 0.0}}));
}

TEST_CASE("torch::load puts a Linear's file into a SoftmaxHead") {
  const TempDir folder;
  const torch::nn::Linear linear(3, 2);
  torch::save(linear, folder / "linear.pt");
  SoftmaxHead head(3, 2, SoftmaxHeadOptions{.temperature = 2});
  torch::load(head, folder / "linear.pt");
  CHECK_SAME(head->weight, linear->weight);
  CHECK_SAME(head->bias, linear->bias);
  CHECK(head->temperature() == 2);

  torch::save(head, folder / "head.pt");
  SoftmaxHead other(3, 2);
  torch::load(other, folder / "head.pt");
  CHECK(other->temperature() == 2);
}

TEST_CASE("exclude swaps a head") {
  const Parent model = classifier(9);
  const StateDict fresh = snapshot(get_submodule(model, "head"), "head.");
  StateDict weights = snapshot(classifier(4));
  weights.insert("pooler.weight", torch::ones({1}));
  const LoadReport report = load_state_dict(model, weights, {.exclude = "head, pooler"});
  CHECK(report.loaded == Names{"body.weight", "body.bias"});
  CHECK(report.skipped == Names{"head.weight", "head.bias", "pooler.weight"});
  CHECK(holds(model, fresh));
  CHECK_SAME(get_parameter(model, "body.bias"), weights.at("body.bias"));
  CHECK_FAILS(load_state_dict(model, weights, {.exclude = "haed"}), "\"haed\"");
}

TEST_CASE("TorchScript modules are saved and loaded") {
  const auto make = [] {
    torch::jit::Module inner("Inner");
    inner.register_parameter("weight", torch::randn({3}, torch::requires_grad()), false);
    inner.register_buffer("shift", torch::randn({3}));
    torch::jit::Module outer("Outer");
    outer.register_module("inner", inner);
    outer.define("def forward(self, x):\n  return x * self.inner.weight + self.inner.shift\n");
    return outer;
  };
  auto saved = make();
  auto model = make();
  const auto x = torch::randn({3});
  model.forward({x});
  const TempDir folder;
  write_safetensors(folder / "w", state_dict(saved));
  CHECK(load_state_dict(model, read_state_dict(folder / "w")).loaded ==
        Names{"inner.weight", "inner.shift"});
  CHECK_SAME(model.forward({x}).toTensor(), saved.forward({x}).toTensor());
}

TEST_CASE("weights on the CPU load into a model on a GPU", "[cuda]") {
  Parent model = classifier();
  model.to(cuda_device(), torch::kHalf);
  const StateDict weights = snapshot(classifier());
  load_state_dict(model, weights);
  CHECK(get_parameter(model, "head.weight").device() == cuda_device());
  CHECK(
      get_parameter(model, "head.weight").cpu().equal(weights.at("head.weight").to(torch::kHalf)));
}

}  // namespace thaw::testing
