#include <catch2/generators/catch_generators_range.hpp>

#include <thaw/formats/safetensors.h>
#include <thaw/text/encoder.h>
#include <thaw/weights/load.h>

#include "text/encoder_support.h"

using namespace thaw::testing;
using thaw::text::load_encoder;

TEST_CASE("a saved encoder has the names and the config that transformers wrote") {
  const std::string model = GENERATE(from_range(tiny_models));
  auto encoder = load_encoder(tiny_model(model));
  CHECK_FALSE(encoder->is_training());
  const TempDir folder;
  thaw::text::save_encoder(folder / "new", encoder);

  const auto original = thaw::read_state_dict(tiny_model(model));
  const auto saved = thaw::read_state_dict(folder / "new");
  CHECK(saved.size() == original.size());
  for (const auto& [name, tensor] : original) CHECK_SAME(saved.at(name), tensor);
  const auto expected = nlohmann::json::parse(read_bytes(tiny_model(model) / "config.json"));
  const auto config = nlohmann::json::parse(read_bytes(folder / "new/config.json"));
  for (const auto& [key, value] : config.items()) CHECK(value == expected.at(key));
  CHECK(thaw::text::load_encoder_config(folder / "new") == encoder->config());
}

TEST_CASE("a grown word table is used, and saved with its true size") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  const auto table = encoder->word_embeddings()->weight;
  const int64_t id = table.size(0);
  table.set_data(torch::cat({table, table.narrow(0, 9, 1)}).detach());
  const auto expected = encoder->forward({torch::full({1, 1}, 9)}).last_hidden_state;

  const TempDir folder;
  thaw::text::save_encoder(folder.path(), encoder);
  auto loaded = load_encoder(folder.path());
  CHECK(loaded->config().vocab_size == id + 1);
  CHECK_SAME(encoder->forward({torch::full({1, 1}, id)}).last_hidden_state, expected);
  CHECK_SAME(loaded->forward({torch::full({1, 1}, id)}).last_hidden_state, expected);
}

TEST_CASE("an old masked-language checkpoint loads as an encoder without a pooler") {
  thaw::StateDict weights;
  for (auto [name, tensor] : thaw::read_state_dict(tiny_model("tiny-bert"))) {
    if (name.ends_with("LayerNorm.weight")) name.replace(name.size() - 6, 6, "gamma");
    if (name.ends_with("LayerNorm.bias")) name.replace(name.size() - 4, 4, "beta");
    if (!name.starts_with("pooler")) weights.insert("bert." + name, tensor.to(torch::kDouble));
  }
  weights.insert("bert.embeddings.position_ids", torch::arange(128).unsqueeze(0));
  weights.insert("cls.predictions.bias", torch::zeros({239}));
  const TempDir folder;
  with_config(folder, "tiny-bert", {{"model_type", nullptr}, {"pad_token_id", nullptr}});
  thaw::write_safetensors(folder / "model.safetensors", weights);

  const auto output = load_encoder(folder.path())->forward(padded_input());
  CHECK_FALSE(output.pooler_output.defined());
  CHECK_SAME(output.last_hidden_state,
             load_encoder(tiny_model("tiny-bert"))->forward(padded_input()).last_hidden_state);
}

TEST_CASE("DistilBERT's config and weights are read, and blamed, by its own names") {
  const TempDir folder;
  const auto load_with = [&](const nlohmann::json& changes) {
    return load_encoder(with_config(folder, "tiny-distilbert", changes));
  };
  const auto reference = encoder_case("tiny-distilbert", "relu");
  const auto input = input_of(reference);
  auto encoder = load_with({{"activation", "relu"}, {"dropout", 0.3}, {"attention_dropout", 0.4}});
  CHECK_CLOSE(real_tokens(encoder(input).last_hidden_state, input),
              reference.at("last_hidden_state"), 1e-5);
  CHECK(encoder->config().hidden_dropout_prob == 0.3);
  CHECK(encoder->config().attention_probs_dropout_prob == 0.4);
  CHECK(load_with({{"model_type", nullptr}})->config().model_type == "distilbert");

  CHECK_FAILS(load_with({{"n_heads", 5}}), "n_heads 5, which does not divide dim 32");
  CHECK_FAILS(load_with({{"n_layers", 4}}), R"(they lack "transformer.layer.3.attention.q_lin)");
  CHECK_FAILS(load_with({{"n_layers", 2}}), R"(no place for "transformer.layer.2.)");
  auto config = encoder->config();
  config.layer_norm_eps = 1e-5;
  CHECK_FAILS(thaw::text::Encoder(config), "always 1e-12 in distilbert");
}

TEST_CASE("a DistilBERT loads from under a head, and keeps a pooler that it was given") {
  thaw::StateDict weights{{"vocab_transform.weight", torch::ones({32, 32})}};
  for (const auto& [name, tensor] : thaw::read_state_dict(tiny_model("tiny-distilbert"))) {
    weights.insert("distilbert." + name, tensor);
  }
  const TempDir folder;
  with_config(folder, "tiny-distilbert", nlohmann::json::object());
  thaw::write_safetensors(folder / "model.safetensors", weights);
  CHECK_SAME(
      load_encoder(folder.path())->forward(padded_input()).last_hidden_state,
      load_encoder(tiny_model("tiny-distilbert"))->forward(padded_input()).last_hidden_state);

  auto config = thaw::text::load_encoder_config(folder.path());
  config.add_pooling_layer = true;
  thaw::text::Encoder pooling(config);
  pooling->eval();
  thaw::text::save_encoder(folder / "pooling", pooling);
  CHECK_SAME(load_encoder(folder / "pooling")->forward(padded_input()).pooler_output,
             pooling(padded_input()).pooler_output);
}

TEST_CASE("a config as Google's first BERTs have it, without a type, loads") {
  const TempDir folder;
  with_config(folder, "tiny-bert", {{"model_type", nullptr}, {"architectures", nullptr}});
  CHECK(load_encoder(folder.path())->config() == load_encoder(tiny_model("tiny-bert"))->config());
}

TEST_CASE("an adapter beside the weights is refused by name") {
  const TempDir folder;
  with_config(folder, "tiny-bert", nlohmann::json::object());
  folder.write("adapter_model.safetensors", "");
  CHECK_FAILS(load_encoder(folder.path()), "adapter_model.safetensors");
}

TEST_CASE("a sentence-transformers folder keeps its pooling files") {
  const TempDir folder, saved;
  with_config(folder, "tiny-bert", nlohmann::json::object());
  const std::map<std::string, std::string> files{
      {"modules.json",
       R"([{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}, {"path": "3_N"}])"},
      {"sentence_bert_config.json", R"({"max_seq_length": 64})"},
      {"1_Pooling/config.json", R"({"pooling_mode_mean_tokens": true})"},
      {"2_Dense/model.safetensors", "weights"}};
  for (const auto& [name, bytes] : files) folder.write(name, bytes);
  folder.write("1_Pooling/notes.txt", "private");
  const auto copy = load_encoder(folder.path())->clone();
  thaw::text::save_encoder(saved.path(),
                           std::dynamic_pointer_cast<thaw::text::Encoder::Impl>(copy));
  for (const auto& [name, bytes] : files) CHECK(read_bytes(saved / name) == bytes);
  CHECK_FALSE(std::filesystem::exists(saved / "1_Pooling/notes.txt"));

  folder.write("modules.json", R"([{"path": "../other"}])");
  CHECK_FAILS(load_encoder(folder.path()), "not a plain name");
}

TEST_CASE("an unsupported or broken config is refused by name") {
  const auto [changes, message] = GENERATE(table<std::string, std::string>({
      {R"({"model_type": "gpt2", "hidden_size": [1]})", R"(model_type "gpt2", which is not)"},
      {R"({"model_type": null, "architectures": null, "type_vocab_size": 1})",
       R"(has no "model_type")"},
      {R"({"is_decoder": true})", "is_decoder true, which is not supported"},
      {R"({"add_cross_attention": true})", "add_cross_attention true"},
      {R"({"position_embedding_type": "relative_key"})",
       R"(position_embedding_type "relative_key)"},
      {R"({"pruned_heads": {"0": [1]}})", "pruned_heads set"},
      {R"({"quantization_config": {"bits": 4}})", "quantization_config set"},
      {R"({"hidden_act": "swish"})", R"(hidden_act "swish")"},
      {R"({"hidden_size": "32"})", "must be a whole number"},
      {R"({"hidden_dropout_prob": 1.5})", "hidden_dropout_prob 1.5, which must be from 0 to 1"},
      {R"({"pad_token_id": 239})", "pad_token_id 239"},
      {R"({"num_hidden_layers": 1000000000})", "num_hidden_layers 1000000000"},
      {R"({"vocab_size": 90000000})", "parameters, and they hold"},
      {R"({"vocab_size": 240})", "word_embeddings.weight"},
      {R"({"num_hidden_layers": 4})", R"(they lack "encoder.layer.3.)"},
      {R"({"num_hidden_layers": 2})", R"(no place for "encoder.layer.2.)"},
      {"[]", "is not a JSON object"},
  }));
  CAPTURE(changes);
  const TempDir folder;
  with_config(folder, "tiny-bert", nlohmann::json::parse(changes));
  CHECK_THROWS_AS(load_encoder(folder.path()), thaw::Error);
  CHECK_FAILS(load_encoder(folder.path()), message);
  CHECK_FAILS(load_encoder(folder.path()), "config.json");
}

TEST_CASE("a model folder may be saved by hand, but must be whole") {
  const TempDir folder;
  CHECK_FAILS(load_encoder(folder / "bert-base-uncased"), "is not a folder");
  CHECK_FAILS(load_encoder(tiny_model("tiny-bert") / "model.safetensors"), "Give the folder");
  CHECK_FAILS(load_encoder(folder.path()), "config.json");
  const std::string config = read_bytes(tiny_model("tiny-bert") / "config.json");
  folder.write("config.json", "\xEF\xBB\xBF// edited\r\n" + config);
  CHECK(thaw::text::load_encoder_config(folder.path()).hidden_size == 32);
  CHECK_THROWS_AS(load_encoder(folder.path()), thaw::Error);
  thaw::write_safetensors(folder / "model.safetensors", {{"fc.weight", torch::ones({200, 200})}});
  CHECK_THROWS_AS(load_encoder(folder.path()), thaw::LoadError);
  CHECK_FAILS(load_encoder(tiny_model("tiny-bert"), {.dtype = torch::kLong}), "floating point");
}
