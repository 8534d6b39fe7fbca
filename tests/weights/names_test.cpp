#include <thaw/formats/read.h>

#include "weights/models.h"

namespace thaw::testing {

TEST_CASE("a model that Python saved gives Python's output") {
  const auto folder = fixture("weights_files");
  const std::string file = GENERATE("model.pt", "data_parallel_cuda.pt", "checkpoint_legacy.pt");
  torch::nn::Sequential model(torch::nn::Linear(3, 4), torch::nn::BatchNorm1d(4), torch::nn::ReLU(),
                              torch::nn::Linear(4, 2));
  CHECK(load_state_dict(model, read_state_dict(folder / file)).summary() == "loaded 9 tensors");
  CHECK(state_dict(model).names() == read_state_dict(folder / "model.pt").names());
  model->eval();
  const StateDict reference = read_state_dict(folder / "forward.safetensors");
  CHECK_CLOSE(model->forward(reference.at("x")), reference.at("y"), 1e-6);
}

TEST_CASE("wrappers are dropped from the weights' names") {
  const std::string prefix = GENERATE("module.", "bert.", "roberta.", "_orig_mod.module.bert.");
  const Parent saved = classifier();
  const Parent model = classifier();
  CHECK_FAILS(load_state_dict(model, snapshot(saved, prefix), {.adapt_names = false}), "no name");
  load_state_dict(model, snapshot(saved, prefix));
  CHECK(holds(model, snapshot(saved)));
}

TEST_CASE("an encoder loads into a task model, and out of one") {
  const Parent encoder{{"layer", linear()}};
  const Parent task{{"bert", wrap("layer", linear())}, {"classifier", linear()}};
  CHECK(load_state_dict(task, snapshot(encoder), {.strict = false}).missing ==
        Names{"classifier.weight", "classifier.bias"});
  CHECK(holds(task, snapshot(encoder, "bert.")));

  const Parent other{{"roberta", wrap("layer", linear())}, {"classifier", linear()}};
  CHECK(load_state_dict(encoder, snapshot(other, "module."), {.strict = false}).unexpected ==
        Names{"classifier.weight", "classifier.bias"});
  CHECK(holds(get_submodule(other, "roberta"), snapshot(encoder)));

  const Parent flat{{"layer", linear()}, {"classifier", linear()}};
  CHECK(load_state_dict(task, snapshot(flat)).loaded.size() == 4);
}

TEST_CASE("a module that is really named module keeps its name") {
  const auto make = [] {
    return Parent{{"module", linear()}, {"inner", wrap("module", linear())}};
  };
  const Parent saved = make();
  const Parent model = make();
  load_state_dict(model, snapshot(saved, GENERATE("", "module.")));
  CHECK(holds(model, snapshot(saved)));
}

TEST_CASE("gamma and beta are a norm's weight and bias, unless the model has a real gamma") {
  Parent model{{"LayerNorm", torch::nn::LayerNorm(std::vector<int64_t>{4}).ptr()},
               {"scaled", linear()}};
  get_submodule(model, "scaled").eager()->register_parameter("gamma", torch::zeros({4}));
  const auto values = torch::randn({3, 4});
  const LoadReport report = load_state_dict(model,
                                            {{"bert.LayerNorm.gamma", values[0]},
                                             {"bert.LayerNorm.beta", values[1]},
                                             {"bert.scaled.gamma", values[2]}},
                                            {.strict = false});
  CHECK(report.missing == Names{"scaled.weight", "scaled.bias"});
  CHECK(holds(model, {{"LayerNorm.weight", values[0]},
                      {"LayerNorm.bias", values[1]},
                      {"scaled.gamma", values[2]}}));
}

TEST_CASE("either side may lack position_ids and num_batches_tracked") {
  const torch::nn::BatchNorm1d model(3);
  StateDict weights = snapshot(model);
  weights.rename("num_batches_tracked", "embeddings.position_ids");
  CHECK(load_state_dict(model, weights).skipped ==
        Names{"num_batches_tracked", "embeddings.position_ids"});
  CHECK_FAILS(load_state_dict(model, weights, {.adapt_names = false}), "missing \"num_batches");
}

TEST_CASE("prefix takes one model out of several") {
  const Parent pair{{"student", linear()}, {"student_ema", linear()}};
  const auto model = linear();
  load_state_dict(model, snapshot(pair), {.prefix = GENERATE("student", "student.")});
  CHECK(holds(get_submodule(pair, "student"), snapshot(model)));
  CHECK_FAILS(load_state_dict(model, snapshot(pair), {.prefix = "studnt"}), "mean \"student\"");
  CHECK_FAILS(load_state_dict(model, snapshot(pair), {.prefix = "ema"}), "ReadOptions::key");
}

TEST_CASE("renames work on whole segments, with wildcards") {
  const Parent saved{
      {"layers", wrap("0", wrap("attn", linear()))}, {"fc", linear()}, {"fc2", linear()}};
  const Parent model{
      {"blocks", wrap("0", wrap("mix", linear()))}, {"head", linear()}, {"fc2", linear()}};
  const StateDict weights = snapshot(saved);
  const auto load = [&](const std::vector<Rename>& renames) {
    return load_state_dict(model, weights, {.strict = false, .renames = renames}).loaded.size();
  };
  CHECK(load({{"fc", "head"}}) == 4);
  CHECK(load({{"layers.*.attn", "blocks.*.mix"}, {"fc", "head"}}) == 6);
  CHECK(load({{"**.0.attn", "**.0.mix"}}) == 2);
  CHECK(load({{"layers.**.attn", "blocks.**.mix"}}) == 4);
  CHECK(holds(model, {{"blocks.0.mix.bias", weights.at("layers.0.attn.bias")},
                      {"head.bias", weights.at("fc.bias")}}));
  CHECK(load_state_dict(model, snapshot(linear()), {.strict = false, .renames = {{"", "head"}}})
            .loaded == Names{"head.weight", "head.bias"});

  CHECK_FAILS(load({{"layer", "blocks"}}), "applies to no weight. Did you mean \"layers\"");
  CHECK_FAILS(load({{"fc", "fc2"}}), "both named \"fc2.weight\"");
  CHECK_FAILS(load({{"layers.*", "blocks"}}), "same wildcards");
}

}  // namespace thaw::testing
