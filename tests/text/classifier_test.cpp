#include <thaw/formats/safetensors.h>
#include <thaw/text/classifier.h>
#include <thaw/weights/load.h>

#include "text/encoder_support.h"

using namespace thaw::testing;
using thaw::text::load_classifier;
using thaw::text::load_encoder;
using thaw::text::SequenceClassifier;
using thaw::text::SequenceClassifierOptions;

namespace {

// Puts together the folder that transformers writes for the reference's classifier.
void write_reference_classifier(const TempDir& folder, const std::string& model,
                                const nlohmann::json& changes = nlohmann::json::object()) {
  const auto body = thaw::read_state_dict(tiny_model(model));
  const auto head = encoder_case(model, "classifier");
  thaw::StateDict weights;
  std::ifstream names(fixture("encoder") / (model + "-classifier.txt"));
  for (std::string name; std::getline(names, name);) {
    weights.insert(
        name, (name.starts_with("classifier") ? head : body).at(name.substr(name.find('.') + 1)));
  }
  thaw::write_safetensors(folder / "model.safetensors", weights);
  auto config =
      nlohmann::json::parse(read_bytes(fixture("encoder") / (model + "-classifier.json")));
  config.merge_patch(changes);
  folder.write("config.json", config.dump());
}

void check_classifier_learns(torch::Device device, bool with_pooler) {
  torch::manual_seed(1);
  const thaw::DeviceScope scope(device);
  const thaw::text::Encoder encoder(thaw::text::EncoderConfig{.vocab_size = 239,
                                                              .hidden_size = 32,
                                                              .num_hidden_layers = 1,
                                                              .num_attention_heads = 2,
                                                              .intermediate_size = 32,
                                                              .initializer_range = 0.1,
                                                              .add_pooling_layer = with_pooler});
  SequenceClassifier model(encoder, SequenceClassifierOptions{.labels = {"a", "b", "c"}});
  const auto input = padded_input();
  const auto targets = torch::tensor({2, 0, 1, 0});
  CHECK(model->loss(input, targets).item<double>() == Catch::Approx(std::log(3)));

  torch::optim::AdamW optimizer(model->parameters(), 1e-2);
  for (int step = 0; step < 40; ++step) {
    optimizer.zero_grad();
    model->loss(input, targets).backward();
    optimizer.step();
  }
  model->eval();
  CHECK_FALSE(model->encoder()->is_training());
  CHECK_SAME(model(input).argmax(1).cpu(), targets);

  const TempDir folder;
  thaw::text::save_classifier(folder.path(), model);
  CHECK_CLOSE(load_classifier(folder.path())->forward(input).cpu(), model(input).cpu(), 1e-6);
}

}  // namespace

TEST_CASE("a classifier from transformers predicts the same, and is saved as it came") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const TempDir folder;
  write_reference_classifier(folder, name);
  auto model = load_classifier(folder.path());
  CHECK_FALSE(model->is_training());
  CHECK(model->labels() == std::vector<std::string>{"no", "yes", "später"});
  CHECK(model->named_children().keys() ==
        std::vector<std::string>{"embeddings", "encoder", "pooler", "dropout", "head"});

  const auto reference = encoder_case(name, "classified");
  CHECK_CLOSE(model->logits(input_of(reference)), reference.at("logits"), 1e-5);
  CHECK_CLOSE(model(input_of(reference)), reference.at("logits").softmax(1), 1e-5);

  thaw::text::save_classifier(folder / "again", model);
  const auto original = thaw::read_state_dict(folder.path());
  const auto saved = thaw::read_state_dict(folder / "again");
  CHECK(saved.size() == original.size());
  for (const auto& [key, tensor] : original) CHECK_SAME(saved.at(key), tensor);
  const auto expected = nlohmann::json::parse(read_bytes(folder / "config.json"));
  const auto config = nlohmann::json::parse(read_bytes(folder / "again/config.json"));
  for (const char* key : {"architectures", "model_type", "id2label", "classifier_dropout"}) {
    CHECK(config.at(key) == expected.at(key));
  }
  CHECK(config.at("label2id").at("später") == 2);
}

TEST_CASE("saving a classifier folds its temperature into the file, not into the model") {
  const TempDir folder;
  write_reference_classifier(folder, "tiny-xlm-roberta");
  auto model = load_classifier(folder.path());
  model->head->set_temperature(2.5);
  const auto reference = encoder_case("tiny-xlm-roberta", "classified");
  thaw::text::save_classifier(folder.path(), model);

  auto loaded = load_classifier(folder.path());
  CHECK(loaded->head->temperature() == 1);
  CHECK_CLOSE(loaded->logits(input_of(reference)), reference.at("logits") / 2.5, 1e-5);
  CHECK_CLOSE(model->logits(input_of(reference)), reference.at("logits"), 1e-5);

  SequenceClassifier copy(
      std::dynamic_pointer_cast<SequenceClassifier::ContainedType>(model->clone()));
  model->head->set_temperature(9);
  CHECK_CLOSE(copy(input_of(reference)), loaded(input_of(reference)), 1e-5);
}

TEST_CASE("a new classifier learns") {
  check_classifier_learns(torch::kCPU, GENERATE(true, false));
}

TEST_CASE("a new classifier learns on a GPU", "[cuda]") {
  check_classifier_learns(cuda_device(), GENERATE(true, false));
}

TEST_CASE("the classifier's dropout is its own option") {
  SequenceClassifier model(load_encoder(tiny_model("tiny-bert")),
                           SequenceClassifierOptions{.labels = {"a", "b"}, .dropout = 1.0});
  CHECK(model->features(padded_input()).all().item<bool>());
  model->train();
  CHECK_FALSE(model->features(padded_input()).any().item<bool>());
}

TEST_CASE("bad labels and heads that are not one softmax are refused") {
  const auto encoder = load_encoder(tiny_model("tiny-bert"));
  const auto make = [&](const SequenceClassifierOptions& options) {
    return SequenceClassifier(encoder, options);
  };
  CHECK_FAILS(make({.labels = {"a"}}), "at least two labels");
  CHECK_FAILS(make({.labels = {"a", "b", "a"}}), "\"a\" is given twice");
  CHECK_FAILS(make({.labels = {"a", "b"}, .dropout = -1}), "dropout is -1");
  const TempDir folder;
  CHECK_FAILS(thaw::text::save_classifier(folder.path(), make({.labels = {"a", "\xFF"}})), "UTF-8");
  CHECK(std::filesystem::is_empty(folder.path()));

  CHECK_FAILS(load_classifier(tiny_model("tiny-bert")), "holds no trained head");
  const auto load_with = [&](const char* changes) {
    write_reference_classifier(folder, "tiny-bert", nlohmann::json::parse(changes));
    return load_classifier(folder.path());
  };
  CHECK_FAILS(load_with(R"({"problem_type": "regression"})"), "problem_type \"regression\"");
  CHECK_FAILS(load_with(R"({"architectures": ["BertForTokenClassification"]})"), "not a sequence");
  CHECK_FAILS(load_with(R"({"id2label": {"3": "x"}})"), "4 labels in id2label");
  CHECK_FAILS(load_with(R"({"id2label": {"1": null, "7": "x"}})"), "no label 1");
  CHECK(load_with(R"({"id2label": null})")->labels().back() == "LABEL_2");
}
