#include <catch2/generators/catch_generators_range.hpp>

#include <thaw/adapt/lora.h>
#include <thaw/core/autocast.h>
#include <thaw/formats/safetensors.h>
#include <thaw/hooks/hooks.h>
#include <thaw/text/classifier.h>
#include <thaw/text/task_model.h>
#include <thaw/weights/load.h>

#include "text/encoder_support.h"

using namespace thaw::testing;
using thaw::text::add_head;
using thaw::text::load_encoder;
using thaw::text::load_task_model;
using thaw::text::Task;
using thaw::text::transformers_name;

namespace {

const std::map<std::string, Task> named_tasks{{"classify", Task::classify},
                                              {"regress", Task::regress},
                                              {"multi-label", Task::multi_label},
                                              {"tokens", Task::tokens}};

/// One case of tests/reference/task_models.py, with the folder that transformers writes for it.
struct HeadCase {
  HeadCase(const std::string& model, const std::string& task,
           const nlohmann::json& changes = nlohmann::json::object())
      : python(
            nlohmann::json::parse(read_bytes(fixture("task-models") / (model + ".json"))).at(task)),
        tensors(thaw::read_state_dict(fixture("task-models") / (model + ".safetensors"),
                                      {.key = task})),
        input(input_of(tensors)) {
    const auto body = thaw::read_state_dict(tiny_model(model));
    for (const std::string name : python.at("weights")) {
      const auto* own = tensors.find("weights." + name);
      weights.insert(name, own != nullptr ? *own : body.at(name.substr(name.find('.') + 1)));
    }
    thaw::write_safetensors(folder / "model.safetensors", weights);
    python.at("config").merge_patch(changes);
    folder.write("config.json", python.at("config").dump());
  }

  nlohmann::json python;
  thaw::StateDict tensors, weights;
  thaw::text::EncoderInput input;
  TempDir folder;
};

std::string each_task() { return GENERATE("classify", "regress", "multi-label", "tokens"); }

void check_steps_of_each_head(torch::Device device) {
  const std::string name = GENERATE(from_range(tiny_models)), task = each_task();
  CAPTURE(name, task);
  const HeadCase reference(name, task);
  const auto model = load_task_model(reference.folder.path(), {.device = device});
  CHECK(model->task() == named_tasks.at(task));
  CHECK_FALSE(model->is_training());
  CHECK_CLOSE(model->logits(reference.input).cpu(), reference.tensors.at("logits"), 1e-5);

  torch::optim::SGD optimizer(model->parameters(), 0.01);
  for (const auto& expected : reference.tensors.at("losses").unbind()) {
    optimizer.zero_grad();
    const auto loss = model->loss(reference.input, reference.tensors.at("targets"));
    CHECK_CLOSE(loss.cpu(), expected, 2e-5);
    loss.backward();
    optimizer.step();
  }
}

}  // namespace

TEST_CASE("each head predicts and trains as in transformers, step by step") {
  check_steps_of_each_head(torch::kCPU);
}

TEST_CASE("each head trains as in transformers on a GPU", "[cuda]") {
  check_steps_of_each_head(cuda_device());
}

TEST_CASE("each head is saved as transformers saves it") {
  const std::string name = GENERATE(from_range(tiny_models)), task = each_task();
  CAPTURE(name, task);
  const HeadCase reference(name, task);
  const auto model = load_task_model(reference.folder.path());
  const auto folder = reference.folder / "again";
  thaw::text::save_task_model(folder, *model);

  const auto saved = thaw::read_state_dict(folder);
  CHECK(saved.size() == reference.weights.size());
  for (const auto& [key, tensor] : reference.weights) CHECK_SAME(saved.at(key), tensor);
  auto config = nlohmann::json::parse(read_bytes(folder / "config.json"));
  CHECK(config.at("label2id").at(model->labels().back()) == model->labels().size() - 1);
  CHECK(config.contains("problem_type") == (task != "tokens"));
  config.erase("label2id");
  for (const auto& [key, value] : config.items())
    CHECK(value == reference.python["config"].at(key));
  CHECK(thaw::text::load_head_options(folder).value_or(thaw::text::HeadOptions()).labels ==
        model->labels());

  thaw::text::save_task_model(folder, *model, 2.5);
  CHECK_CLOSE(load_task_model(folder)->logits(reference.input),
              reference.tensors.at("logits") / 2.5, 1e-5);
  CHECK_FAILS(thaw::text::save_task_model(folder, *model, 0), "the temperature is 0");
}

TEST_CASE("modules have transformers' names, and dropout its places and probabilities") {
  const std::string name = GENERATE(from_range(tiny_models)), task = each_task();
  CAPTURE(name, task);
  const HeadCase reference(name, task, {{"seq_classif_dropout", nullptr}});
  const auto model = load_task_model(reference.folder.path());
  const auto modules = reference.python["modules"].get<std::set<std::string>>();
  std::map<std::string, double> dropouts;
  for (const auto& [path, module] : thaw::named_modules(model)) {
    CAPTURE(path);
    const auto python = transformers_name(*model, path);
    if (python) CHECK(modules.contains(*python));
    if (!module.eager()->parameters(/*recurse=*/false).empty()) {
      CHECK(python == dynamic_cast<thaw::detail::PythonNames&>(*model).python_path(path));
    }
    const auto* dropout = module.eager()->as<torch::nn::Dropout>();
    if (dropout != nullptr && dropout->options.p() > 0 && !path.ends_with("self.dropout")) {
      dropouts[python.value_or(path)] = dropout->options.p();
    }
  }
  CHECK(dropouts == reference.python["dropouts"].get<std::map<std::string, double>>());
}

TEST_CASE("the RoBERTas drop the pooler's input too") {
  const std::string name = GENERATE(from_range(tiny_models));
  const auto model = add_head(load_encoder(tiny_model(name)), {.labels = {"a", "b"}, .dropout = 1});
  torch::Tensor seen;
  const auto hook = thaw::on_input(
      model, "pooler.dense",
      [&](const thaw::Call&, const std::vector<torch::Tensor>& inputs) { seen = inputs[0]; });
  model->logits({padded_input().input_ids});
  CHECK(seen.all().item<bool>());
  model->train();
  model->logits({padded_input().input_ids});
  CHECK(seen.any().item<bool>() != name.ends_with("roberta"));
}

TEST_CASE("a new head of any task starts at zero, learns, and is cloned") {
  torch::manual_seed(1);
  const std::string task = each_task();
  const HeadCase reference("tiny-distilbert", task);
  const auto& targets = reference.tensors.at("targets");
  const auto labels = load_task_model(reference.folder.path())->labels();
  const auto model =
      add_head(load_encoder(tiny_model("tiny-distilbert")), {named_tasks.at(task), labels});
  CHECK_FALSE(model->logits(reference.input).any().item<bool>());
  const auto before = model->loss(reference.input, targets).item<double>();

  model->train();
  torch::optim::AdamW optimizer(model->parameters(), 3e-3);
  const auto dtype = GENERATE(torch::kFloat, torch::kBFloat16);
  for (int step = 0; step < 40; ++step) {
    optimizer.zero_grad();
    const auto loss = [&] {
      const thaw::AutocastScope autocast(torch::kCPU, dtype);
      return model->loss(reference.input, targets);
    }();
    REQUIRE(loss.scalar_type() == torch::kFloat);
    loss.backward();
    optimizer.step();
  }
  model->eval();
  CHECK(model->loss(reference.input, targets).item<double>() < before / 3);
  const auto copy = std::dynamic_pointer_cast<thaw::text::TaskModel>(model->clone());
  CHECK_SAME(copy->logits(reference.input), model->logits(reference.input));
  CHECK_FALSE(copy->parameters().front().is_same(model->parameters().front()));
}

TEST_CASE("a head on tokens has no pooler, skips the padding, and runs its hooks") {
  const auto encoder = load_encoder(tiny_model("tiny-bert"));
  const auto model = add_head(encoder, {Task::tokens, {"O", "B-x"}});
  CHECK(model->named_children().keys() ==
        std::vector<std::string>{"embeddings", "encoder", "dropout", "head"});
  CHECK(encoder->config().add_pooling_layer);
  CHECK(model->encoder()->word_embeddings()->weight.is_same(encoder->word_embeddings()->weight));

  const auto input = padded_input();
  const auto hook = thaw::on_output(
      model, GENERATE("", "head"), [](const thaw::Call&, const torch::Tensor& logits) {
        return logits + torch::tensor({0.0, std::log(3.0)}, logits.options());
      });
  // The padding has the other tag, whose loss is another.
  CHECK(model->loss(input, input.attention_mask).item<double>() == Catch::Approx(-std::log(0.75)));
  CHECK(model->loss(input, torch::full({4, 7}, -100)).item<double>() == 0);
}

TEST_CASE("a model with an adapter is saved or cloned only once that is merged") {
  const auto model = add_head(load_encoder(tiny_model("tiny-distilbert")), {Task::regress, {"y"}});
  auto lora = thaw::add_lora(model, "encoder.layer.*");
  const TempDir folder;
  CHECK_FAILS(thaw::text::save_task_model(folder.path(), *model), "text::save_task_model");
  CHECK_FAILS(thaw::text::save_encoder(folder.path(), model->encoder()), "text::save_encoder");
  CHECK_FAILS(model->clone(), "clone");
  CHECK_FAILS(model->encoder()->clone(), "clone");
  CHECK(std::filesystem::is_empty(folder.path()));
  lora.merge();
  thaw::text::save_task_model(folder.path(), *model);
  CHECK(load_task_model(folder.path())->parameters().size() == model->parameters().size());
}

TEST_CASE("a folder without a problem_type has the task that transformers gives it") {
  const HeadCase one("tiny-bert", "regress", {{"problem_type", nullptr}});
  CHECK(load_task_model(one.folder.path())->task() == Task::regress);
  CHECK_FAILS(thaw::text::load_classifier(one.folder.path()), "one label, and not a sequence");
  const HeadCase three("tiny-bert", "multi-label",
                       {{"problem_type", nullptr}, {"architectures", nullptr}});
  CHECK(load_task_model(three.folder.path())->task() == Task::classify);

  const HeadCase other("tiny-bert", "classify", {{"architectures", {"BertForMultipleChoice"}}});
  CHECK_FALSE(thaw::text::load_head_options(other.folder.path()));
  CHECK_FAILS(load_task_model(other.folder.path()), "holds no trained head");
  CHECK_FAILS(
      load_task_model(HeadCase("tiny-bert", "classify", {{"problem_type", "rank"}}).folder.path()),
      R"(problem_type "rank")");
}

TEST_CASE("labels and targets that do not fit the task are refused") {
  const auto encoder = load_encoder(tiny_model("tiny-bert"));
  CHECK_FAILS(add_head(encoder, {Task::regress}), "a label for each output");
  CHECK_FAILS(add_head(encoder, {Task::tokens, {"O"}}), "at least two labels");
  const auto loss = [&](Task task, const std::vector<std::string>& labels,
                        const torch::Tensor& targets) {
    return add_head(encoder, {task, labels})->loss(padded_input(), targets);
  };
  CHECK(loss(Task::regress, {"score"}, torch::full({4, 1}, 3)).item<double>() == 9);
  CHECK_FAILS(loss(Task::regress, {"score"}, torch::ones(1)), "must be [4, 1]");
  CHECK_FAILS(loss(Task::multi_label, {"a", "b", "c", "d"}, torch::ones(4)), "must be [4, 4]");
  CHECK_FAILS(loss(Task::tokens, {"a", "b"}, torch::ones({4, 7})), "must be integers [4, 7]");
  CHECK_FAILS(loss(Task::tokens, {"a", "b"}, {}), "undefined");
}
