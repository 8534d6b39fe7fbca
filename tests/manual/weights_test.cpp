#include "manual/setting.h"

using namespace thaw::testing;

TEST_CASE_METHOD(Page, "formats.md") {
  SECTION("a folder") {
    const auto folder = fixture("models/tiny-bert");
#include "formats/1.inc"
    CHECK_THAT(printed(), ContainsSubstring("pooler.dense.bias [32]\n"));
    CHECK(thaw::read_state_dict(out).names() == weights.names());
  }
  SECTION("a checkpoint") {
    const auto path = fixture("weights_files/checkpoint.pt");
#include "formats/2.inc"
    CHECK(epoch == 3);
    CHECK(moments.contains("exp_avg"));
  }
  SECTION("a reader") {
    const auto read_numbers = [](const std::filesystem::path&) {
      return thaw::StateDict{{"numbers", torch::ones(1)}};
    };
#include "formats/3.inc"
    std::ofstream("file") << "NUMBERS 1";
    CHECK(thaw::read_state_dict("file").contains("numbers"));
  }
}

TEST_CASE_METHOD(Page, "weights.md") {
  torch::nn::Module model;
  model.register_module("body", torch::nn::Linear(2, 2));
  const auto layer = model.register_module("head", torch::nn::Linear(2, 3));
  const std::filesystem::path folder = "pretrained";
  thaw::write_safetensors(folder / "model.safetensors", thaw::state_dict(model));

#include "weights/1.inc"
  CHECK(printed() == "loaded 2 tensors; skipped \"head.weight\", \"head.bias\"\n");

  weights.set("head.bias", torch::ones(7));
#include "weights/2.inc"
  CHECK(printed().ends_with("\nhead.bias\n"));

#include "weights/3.inc"
  weights.erase("head.bias");
  weights.erase("head.weight");
  weights.set("head.kernel", torch::randn({2, 3}));
  thaw::load_state_dict(model, weights);
  CHECK_SAME(layer->weight, weights.at("head.kernel").t());
  CHECK_SAME(layer->bias, torch::zeros(3));
}
