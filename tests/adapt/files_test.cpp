// Adapters in PEFT's folders. ./dev check-export gives PEFT the ones that thaw writes.
#include "adapt/zoo.h"

using namespace thaw;
using namespace thaw::testing;

namespace {

nlohmann::json config_in(const std::filesystem::path& folder) {
  return nlohmann::json::parse(read_bytes(folder / "adapter_config.json"));
}

/// A copy of one of PEFT's adapters, to edit.
struct EditedAdapter {
  explicit EditedAdapter(const std::string& name)
      : config(config_in(fixture("lora") / name)),
        tensors(read_state_dict(fixture("lora") / name / "adapter_model.safetensors")) {}

  const std::filesystem::path& write() const {
    folder.write("adapter_config.json", config.dump());
    write_safetensors(folder / "adapter_model.safetensors", tensors);
    return folder.path();
  }

  void check_refused(const std::string& text) const {
    Zoo zoo;
    const StateDict before = state_dict(zoo).clone();
    CHECK_FAILS(load_lora(zoo, write()), text);
    check_all_close(state_dict(zoo), before, 0);
    CHECK(training_names(zoo) == named_parameters(zoo).names());
  }

  TempDir folder;
  nlohmann::json config;
  StateDict tensors;
};

}  // namespace

TEST_CASE("PEFT's adapters give PEFT's logits and gradients, and are written as they were read") {
  const std::string name = GENERATE("plain", "attention", "dora", "patterns", "layers", "grouped");
  INFO(name);
  Zoo zoo;
  Lora lora = load_lora(zoo, fixture("lora") / name);
  const torch::Tensor expected = from_peft().at(name + "/logits");
  const torch::Tensor logits = logits_of(zoo);
  CHECK_CLOSE(logits, expected, 1e-5);

  logits.sin().sum().backward();
  const StateDict gradients = under(from_peft(), name + "/gradient/");
  for (const auto& [path, gradient] : gradients) {
    INFO(path);
    CHECK_CLOSE(get_parameter(zoo, path).grad(), gradient, 2e-5);
  }
  CHECK(lora.parameters().size() == gradients.size());
  for (const auto& [path, parameter] : named_parameters(zoo)) {
    CHECK(parameter.grad().defined() == gradients.contains(path));
  }

  const TempDir folder;
  lora.save(folder.path());
  const StateDict theirs = read_state_dict(fixture("lora") / name / "adapter_model.safetensors");
  const StateDict ours = read_state_dict(folder / "adapter_model.safetensors");
  CHECK(ours.size() == theirs.size());
  for (const auto& [key, tensor] : theirs) CHECK_SAME(ours.at(key), tensor);
  Zoo other;
  const Lora again = load_lora(other, folder.path());
  CHECK_SAME(logits_of(other), logits);
  CHECK(training_names(other) == training_names(zoo));

  {
    const auto off = lora.disable();
    CHECK_CLOSE(logits_of(zoo), from_peft().at("base"), 1e-5);
  }
  if (name == "grouped") {
    CHECK_FAILS(lora.merge(), "mixes the groups");
  } else {
    lora.merge();
  }
  CHECK_CLOSE(logits_of(zoo), expected, 1e-5);
}

TEST_CASE("The config names just the adapted layers, with their ranks and alphas") {
  Zoo zoo;
  const TempDir folder;
  const Lora lora = add_lora(zoo, "**.up, body.blocks.1.down",
                             {.rank = 4,
                              .alpha = 6,
                              .dropout = 0.25,
                              .rank_stabilized = true,
                              .ranks = {{"body.blocks.0", 2}},
                              .alphas = {{"**.down", 1.5}},
                              .modules_to_save = "head"});
  disturb(lora);
  lora.save(folder.path(), {"some/model", "SEQ_CLS"});
  const auto config = config_in(folder.path());
  CHECK(config["target_modules"] == nlohmann::json{"body.blocks.1.down", "up"});
  CHECK(config["rank_pattern"] == nlohmann::json{{R"(^body\.blocks\.0\.up)", 2}});
  CHECK(config["alpha_pattern"] == nlohmann::json{{R"(^body\.blocks\.1\.down)", 1.5}});
  CHECK(config["modules_to_save"] == nlohmann::json{"head"});
  CHECK(config["lora_dropout"] == 0.25);
  CHECK(read_lora_base(folder.path()).name_or_path == "some/model");

  Zoo other;
  const Lora loaded = load_lora(other, folder.path());
  CHECK_SAME(logits_of(other), logits_of(zoo));
  loaded.save(folder / "again");
  CHECK(config_in(folder / "again") == config);
}

TEST_CASE("A layer whose path ends another's is written as a pattern") {
  const auto make = [] {
    return torch::nn::ModuleList(torch::nn::Linear(3, 3),
                                 torch::nn::ModuleList(torch::nn::Linear(3, 3)));
  };
  auto model = make(), other = make();
  const TempDir folder;
  add_lora(model, "0").save(folder.path());
  CHECK(config_in(folder.path())["target_modules"] == "0");
  CHECK(load_lora(other, folder.path()).layers() == std::vector<std::string>{"0"});
}

TEST_CASE("Statistics that moved, and a parameter that was made to train, are saved") {
  Zoo zoo;
  Lora lora = add_lora(zoo, "line");
  zoo.head->bias.requires_grad_();
  zoo.line->bias.requires_grad_();
  zoo.train();
  torch::optim::SGD optimizer(zoo.parameters(), 0.5);
  logits_of(zoo).sin().sum().backward();
  optimizer.step();
  zoo.eval();
  zoo.head->bias.requires_grad_(false);
  const TempDir folder;
  lora.save(folder.path());
  CHECK(read_state_dict(folder / "adapter_model.safetensors")
            .contains("base_model.model.line.base_layer.bias"));

  Zoo other;
  Lora loaded = load_lora(other, folder.path());
  CHECK(!other.norm->running_mean.equal(Zoo().norm->running_mean));
  CHECK_SAME(logits_of(other), logits_of(zoo));
  const auto off = loaded.disable();
  CHECK_CLOSE(logits_of(other), from_peft().at("base"), 1e-5);

  zoo.line->parameters().back().detach().fill_(NAN);
  CHECK_FAILS(lora.save(folder.path()), "\"line.lora_B\" is not finite");
}

TEST_CASE("An option of PEFT's that thaw lacks is refused by name") {
  const auto [key, value] = GENERATE(table<std::string, std::string>({
      {"init_lora_weights", R"("pissa_niter_4")"},
      {"init_lora_weights", R"("olora")"},
      {"peft_type", R"("LOHA")"},
      {"lora_bias", "true"},
      {"bias", R"("some")"},
      {"layer_replication", "[[0, 1]]"},
      {"trainable_token_indices", "[3]"},
      {"target_parameters", R"(["embed.weight"])"},
      {"loftq_config", R"({"loftq_bits": 4})"},
      {"alora_invocation_tokens", "[1]"},
      {"use_qalora", "true"},
      {"ensure_weight_tying", "true"},
      {"not_yet_invented", "0"},
      {"r", R"("3")"},
      {"use_dora", "1"},
      {"rank_pattern", "[1]"},
      {"alpha_pattern", R"({"(": 1})"},
      {"target_modules", R"({"a": 1})"},
  }));
  INFO(key);
  EditedAdapter adapter("plain");
  adapter.config[key] = nlohmann::json::parse(value);
  adapter.check_refused(key);
}

TEST_CASE("An adapter that does not fit changes nothing") {
  EditedAdapter adapter("patterns");
  const std::string up = "base_model.model.body.blocks.0.up.";
  SECTION("another model") {
    adapter.tensors.rename(up + "lora_A.weight", "base_model.model.body.block.0.up.lora_A.weight");
    adapter.check_refused("has no layer \"body.block.0.up\"");
  }
  SECTION("another rank") {
    adapter.config["rank_pattern"]["up"] = 3;
    adapter.check_refused("at rank 3 needs [3, 8]");
  }
  SECTION("half of an update") {
    adapter.tensors.erase(up + "lora_B.weight");
    adapter.check_refused("lacks \"body.blocks.0.up.lora_B.weight\"");
  }
  SECTION("a magnitude without DoRA") {
    adapter.tensors.insert(up + "lora_magnitude_vector", torch::ones(12));
    adapter.check_refused("gives no place");
  }
  SECTION("NaN") {
    adapter.tensors.at(up + "lora_A.weight")[0][0] = NAN;
    adapter.check_refused("not finite");
  }
  SECTION("a layer that is not targeted") {
    adapter.config["target_modules"] = {"up", "down"};
    adapter.check_refused("\"line\", which adapter_config.json does not target");
  }
  SECTION("another head") {
    adapter.tensors.set("base_model.model.head.bias", torch::ones(7));
    adapter.check_refused("Resize that layer first");
  }
  SECTION("half of a head") {
    adapter.tensors.erase("base_model.model.head.bias");
    adapter.check_refused("is in modules_to_save");
  }
  SECTION("a pattern that never ends") {
    adapter.config["target_modules"] = "((.*)*)*\\d{9}\\1";
    adapter.check_refused("cannot be used");
  }
  SECTION("no adapter") {
    Zoo zoo;
    CHECK_FAILS(load_lora(zoo, adapter.folder.path()), "no folder with an adapter_config.json");
  }
}

TEST_CASE("A pattern that matches nothing, and a target without tensors, are reported") {
  EditedAdapter adapter("layers");
  adapter.config["alpha_pattern"] = {{"query", 2}};
  adapter.config["layers_to_transform"] = {0, 1};
  const LogCapture log;
  Zoo zoo;
  const Lora lora = load_lora(zoo, adapter.write());
  REQUIRE(log.lines.size() == 2);
  CHECK_THAT(log.lines[0], ContainsSubstring("\"query\" of alpha_pattern"));
  CHECK_THAT(log.lines[1], ContainsSubstring("no update of \"body.blocks.0.up\""));
}
