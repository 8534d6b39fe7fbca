// The examples of docs/weights.md and docs/formats.md.
#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/weights/hooks.h>

#include "weights/models.h"

namespace thaw::testing {

TEST_CASE("a saved model gets a new head and is saved again") {
  const TempDir out;
  const auto folder = out / "pretrained";
  write_safetensors(folder / "model.safetensors", state_dict(classifier(2)));
  const Parent model = classifier(5);

  thaw::StateDict weights = thaw::read_state_dict(folder);
  thaw::LoadReport report = thaw::load_state_dict(model, weights, {.exclude = "head"});
  CHECK(report.summary() == R"(loaded 2 tensors; skipped "head.weight", "head.bias")");
  thaw::write_safetensors(out / "model.safetensors", thaw::state_dict(model));
  CHECK(holds(model, read_state_dict(out.path())));
}

TEST_CASE("hooks load a head that was saved transposed and without a bias") {
  const Parent model = classifier();
  auto transposes = thaw::before_load(model, "head", [](thaw::StateDict& weights) {
    if (!weights.contains("kernel")) return;
    weights.set("weight", weights.at("kernel").t());
    weights.erase("kernel");
  });
  auto forgives =
      thaw::after_load(model, "head", [](const thaw::ModuleRef& head, thaw::LoadReport& report) {
        if (std::erase(report.missing, "bias") > 0) thaw::get_parameter(head, "bias").zero_();
      });

  StateDict saved = snapshot(linear(), "body.");
  saved.insert("head.kernel", torch::randn({4, 2}));
  load_state_dict(model, saved);
  CHECK(holds(model,
              {{"head.weight", saved.at("head.kernel").t()}, {"head.bias", torch::zeros({2})}}));
}

}  // namespace thaw::testing
