#include <thaw/formats/read.h>
#include <thaw/hooks/hooks.h>
#include <thaw/probe/probe.h>

#include "support/testing.h"

namespace {

torch::jit::Module load_script(const std::string& kind) {
  return torch::jit::load(thaw::testing::fixture("hooks/" + kind + ".pt"));
}

thaw::StateDict script_reference() {
  return thaw::read_state_dict(thaw::testing::fixture("hooks/expected.safetensors"));
}

}  // namespace

TEST_CASE("probes in TorchScript see what PyTorch's hooks see, run after run") {
  auto model = load_script(GENERATE("scripted", "traced"));
  const auto expected = script_reference();
  const auto forward = [&] { return model.forward({expected.at("x")}).toTensor(); };
  {
    // Lets the optimiser rewrite the graph first. Its own derivative fails on the in-place ReLU.
    const torch::NoGradGuard no_gradients;
    for (int i = 0; i < 3; ++i) forward();
  }

  const std::vector<std::string> names = {"blocks.0.fc", "blocks.1", "blocks.1.norm", "shared"};
  auto outputs = thaw::probe(model, names, {.gradients = true});
  auto inputs = thaw::probe(model, names, {.inputs = true});
  auto root = thaw::probe(model, "");
  for (int run = 0; run < 3; ++run) {
    inputs.run([&] { outputs.run([&] { forward().square().sum().backward(); }); });
    CHECK_CLOSE(root[""], expected.at("y"), 1e-5);
    for (const auto& name : names) {
      REQUIRE(outputs.calls(name).size() == (name == "shared" ? 2 : 1));
      for (size_t i = 0; i < outputs.calls(name).size(); ++i) {
        const auto key = c10::str(name, "/", i);
        INFO(key);
        CHECK_CLOSE(inputs.calls(name)[i], expected.at(key + "/input"), 1e-5);
        CHECK_CLOSE(outputs.calls(name)[i], expected.at(key + "/output"), 1e-5);
        CHECK_CLOSE(outputs.latest().gradients(name)[i], expected.at(key + "/gradient"), 1e-5);
      }
    }
  }
}

TEST_CASE("taps reach neither copies nor saved files, and go with their handle") {
  auto model = load_script("scripted");
  const auto x = script_reference().at("x");
  const torch::NoGradGuard no_gradients;
  const auto* method = &model.get_method("forward").function();
  int calls = 0;
  auto handle =
      thaw::on_output(model, "blocks.*", [&](const thaw::Call&, const torch::Tensor&) { ++calls; });
  const auto y = model.forward({x}).toTensor();
  std::stringstream file;
  model.save(file);
  for (auto copy : {model.clone(), model.deepcopy(), torch::jit::load(file)}) {
    CHECK_CLOSE(copy.forward({x}).toTensor(), y, 1e-6);
  }
  const auto fetched_while_hooked = model.get_method("forward");
  handle.remove();
  CHECK_CLOSE(fetched_while_hooked({x}).toTensor(), y, 1e-6);
  CHECK(calls == 2);
  CHECK(&model.get_method("forward").function() == method);
}

TEST_CASE("a TorchScript forward can be stopped, and passes a hook's exception on") {
  auto model = load_script("scripted");
  const auto x = script_reference().at("x");
  const auto late = thaw::on_input(model, "shared", [](const thaw::Call&, const torch::Tensor&) {
    throw std::domain_error("too far");
  });
  CHECK_THROWS_AS(model.forward({x}), std::domain_error);
  auto probe = thaw::probe(model, "blocks.0");
  CHECK(probe.run([&] { model.forward({x}); }, {.stop_early = true}).contains("blocks.0"));
  CHECK_FAILS(
      thaw::on_output(model, "shared", [](const thaw::Call&, torch::Tensor y) { return y; }),
      "can only look");
  CHECK_FAILS(thaw::probe(model, "blocks"), R"(Select what it holds: "blocks.*")");
}
