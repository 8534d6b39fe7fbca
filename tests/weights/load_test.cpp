#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>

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
  CHECK(load_state_dict(model, state_dict(model)).loaded.size() == 4);
  load_state_dict(model, state_dict(model), {.renames = {{"body", "head"}, {"head", "body"}}});
  CHECK(holds(model, {{"head.weight", before.at("body.weight")},
                      {"body.weight", before.at("head.weight")}}));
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
  CHECK(get_parameter(model, "head.weight").is_cuda());
  CHECK(
      get_parameter(model, "head.weight").cpu().equal(weights.at("head.weight").to(torch::kHalf)));
}

}  // namespace thaw::testing
