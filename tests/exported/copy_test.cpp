#include <thaw/exported/copy.h>

#include "exported/support.h"

using namespace thaw::testing;

TEST_CASE("a copy of an export has the new weights, with their ties", "[exports]") {
  const TempDir folder;
  const auto file = folder / "model.pt2";
  std::filesystem::copy(exports() / "gpt2/model.pt2", file);
  auto model = thaw::load_exported(file);
  for (const auto& parameter : model->parameters()) parameter.data().normal_();
  thaw::copy_exported(file, file, thaw::state_dict(model));

  auto copy = thaw::load_exported(file);
  CHECK(copy->parameters().size() == model->parameters().size());
  CHECK(file_size(file) < file_size(exports() / "gpt2/model.pt2") + 1000);
  const auto ids = torch::randint(50, {2, 5});
  const thaw::StateDict inputs{{"input_ids", ids}, {"attention_mask", torch::ones_like(ids)}};
  model->eval();
  copy->eval();
  CHECK(torch::equal(copy->forward(inputs, {"logits"}).at("logits"),
                     model->forward(inputs, {"logits"}).at("logits")));
}

TEST_CASE("a copy of an export takes some weights, and refuses what does not fit", "[exports]") {
  const TempDir folder;
  const auto from = exports() / "bert/model.pt2", to = folder / "copy.pt2";
  CHECK_FAILS(thaw::copy_exported(from, to, {{"clasifier.bias", torch::ones(2)}}),
              "Did you mean \"classifier.bias\"");
  CHECK_FAILS(thaw::copy_exported(from, to, {{"classifier.weight", torch::ones({2, 3})}}),
              "Only the number of rows may differ");
  CHECK(std::filesystem::is_empty(folder.path()));

  const auto weight = torch::randn({16, 5}, torch::kDouble).t();
  thaw::copy_exported(from, to, {{"classifier.weight", weight}});
  auto expected = thaw::read_state_dict(from);
  expected.set("classifier.weight", weight.to(torch::kFloat));
  for (const auto& [name, tensor] : thaw::read_state_dict(to)) {
    CHECK(torch::equal(tensor, expected.at(name)));
  }
}
