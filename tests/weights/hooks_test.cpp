#include <thaw/formats/loadable.h>
#include <thaw/weights/hooks.h>

#include "weights/models.h"

namespace thaw::testing {
namespace {

/// Its `scale` is optional, and must be positive.
struct Scaled : torch::nn::LinearImpl, Loadable {
  Scaled() : LinearImpl(4, 4) {}

  void before_load(StateDict& weights) const override {
    if (!weights.contains("scale")) weights.insert("scale", scale);
    if (weights.at("scale").item<float>() <= 0) throw Error("Scaled", "the scale is not positive.");
  }

  torch::Tensor scale = register_buffer("scale", torch::ones({}));
};

}  // namespace

TEST_CASE("a hook before loading sees its module's names, and may edit them") {
  const Parent model = classifier();
  const Parent saved = classifier();
  StateDict checkpoint = snapshot(saved, "module.");
  checkpoint.rename("module.head.weight", "module.head.kernel");
  checkpoint.set("module.head.kernel", checkpoint.at("module.head.kernel").t());

  Names seen;
  auto recorder = before_load(model, "head", [&](StateDict& weights) { seen = weights.names(); });
  auto handle = before_load(model, "head", [](StateDict& weights) {
    if (!weights.contains("kernel")) return;
    weights.set("weight", weights.at("kernel").t());
    weights.erase("kernel");
  });
  load_state_dict(model, checkpoint);
  CHECK(seen == Names{"kernel", "bias"});
  CHECK(holds(model, snapshot(saved)));
  CHECK(checkpoint.contains("module.head.kernel"));

  handle.remove();
  handle.remove();
  CHECK_FAILS(load_state_dict(model, checkpoint), "unexpected \"head.kernel\"");
  CHECK_FAILS(before_load(model, "haed", [](StateDict&) {}), "thaw::before_load: no module");
}

TEST_CASE("hooks run parents first before loading, and children first after it") {
  const Parent model{{"a", wrap("x", linear())}, {"b", linear()}};
  const auto inner = get_submodule(model, "a");
  std::string order;
  const auto note = [&](const ModuleRef& module, auto&) {
    for (const auto& entry : named_modules(model)) {
      if (entry.module == module) order += "(" + entry.name + ")";
    }
  };
  const auto after = after_load(model, "**", note);
  const auto before = before_load(model, "**", note);
  load_state_dict(model, snapshot(model));
  CHECK(order == "()(a)(a.x)(b)(a.x)(a)(b)()");

  order.clear();
  load_state_dict(inner, snapshot(inner));
  CHECK(order == "(a)(a.x)(a.x)(a)");
}

TEST_CASE("a hook after loading sees the new values, and may forgive names") {
  const Parent model = classifier();
  StateDict weights = snapshot(classifier());
  weights.rename("head.bias", "head.offset");
  const auto handle = after_load(model, "head", [&](const ModuleRef& head, LoadReport& report) {
    CHECK_SAME(get_parameter(head, "weight"), weights.at("head.weight"));
    CHECK(report.loaded == Names{"weight"});
    CHECK(report.unexpected == Names{"offset"});
    if (std::erase(report.missing, "bias") > 0) get_parameter(head, "bias").zero_();
    report.unexpected.clear();
  });
  CHECK(load_state_dict(model, weights).summary() == "loaded 3 tensors");
  CHECK_SAME(get_parameter(model, "head.bias"), torch::zeros({2}));
}

TEST_CASE("a load that a hook stops, or fails to save, changes nothing") {
  const Parent model = classifier();
  const StateDict old = snapshot(model);
  const auto weights = snapshot(classifier());
  const auto refuse = [](auto&) { throw std::runtime_error("refused"); };
  auto handle = before_load(model, "head", refuse);
  CHECK_FAILS(load_state_dict(model, weights), "refused");
  handle = after_load(model, "head", refuse);
  CHECK_FAILS(load_state_dict(model, weights), "refused");
  CHECK(holds(model, old));

  handle = after_load(model, "head", [](const ModuleRef& head, LoadReport& report) {
    get_parameter(head, "bias").zero_();
    report.missing.emplace_back("extra");
  });
  StateDict partial = weights;
  partial.erase("head.bias");
  CHECK_FAILS(load_state_dict(model, partial), R"(missing "head.bias", "head.extra")");
  CHECK(holds(model, old));

  handle.remove();
  CHECK(load_state_dict(model, weights).loaded.size() == 4);
}

TEST_CASE("a hook may resize its module to fit the weights") {
  const Parent model = classifier(2);
  const auto handle = before_load(model, "head", [](const ModuleRef& head, StateDict& weights) {
    for (const auto& [name, tensor] : weights) {
      get_parameter(head, name).set_data(torch::empty_like(tensor));
    }
  });
  const StateDict weights = snapshot(classifier(5));
  load_state_dict(model, weights);
  CHECK(holds(model, weights));
}

TEST_CASE("a hook may remove itself and the next one") {
  const auto model = linear();
  int runs = 0;
  LoadHookHandle first;
  LoadHookHandle second;
  first = before_load(model, "", [&](StateDict&) {
    first.remove();
    second.remove();
    ++runs;
  });
  second = before_load(model, "", [&](StateDict&) { runs += 10; });
  load_state_dict(model, snapshot(model));
  load_state_dict(model, snapshot(model));
  CHECK(runs == 1);
}

TEST_CASE("a hook keeps no module alive, and passes to no clone or successor") {
  int runs = 0;
  const auto count = [&](const ModuleRef&, StateDict&) { ++runs; };
  auto model = linear();
  const std::weak_ptr watcher = model;
  auto handle = before_load(model, "", count);
  load_state_dict(model->clone(), snapshot(model));
  model.reset();
  CHECK(watcher.expired());

  std::optional<Parent> place(classifier());
  handle = before_load(*place, "", count);
  CHECK(runs == 0);
  load_state_dict(*place, snapshot(*place));
  CHECK(runs == 1);
  place.emplace(classifier());
  load_state_dict(*place, snapshot(*place));
  CHECK(runs == 1);
}

TEST_CASE("load hooks work on TorchScript modules") {
  torch::jit::Module inner("Inner");
  inner.register_parameter("weight", torch::zeros({3}), false);
  torch::jit::Module model("Outer");
  model.register_module("inner", inner);
  const auto owners = inner._ivalue().use_count();
  const auto handle = before_load(model, "inner", [](StateDict& w) { w.rename("old", "weight"); });
  CHECK(inner._ivalue().use_count() == owners);
  load_state_dict(model, {{"inner.old", torch::ones({3})}});
  CHECK_SAME(inner.attr("weight").toTensor(), torch::ones({3}));
}

TEST_CASE("a Loadable module makes an entry optional and checks its value") {
  const auto scaled = std::make_shared<Scaled>();
  const Parent model{{"head", scaled}};
  StateDict weights = snapshot(linear(), "head.");
  CHECK(load_state_dict(model, weights).skipped == Names{"head.scale"});
  CHECK_FAILS(load_state_dict(model, {}, {.strict = false}), "no name matches");

  weights.set("head.scale", torch::tensor(-1.0));
  CHECK_FAILS(load_state_dict(model, weights), "not positive");
  weights.set("head.scale", torch::tensor({3.0}));
  load_state_dict(model, weights);
  CHECK(scaled->scale.item<float>() == 3);
}

}  // namespace thaw::testing
