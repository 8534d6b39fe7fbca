#include "exported/support.h"

using namespace thaw;
using namespace thaw::testing;

namespace {

/// The first tokens of each row of `ids`.
StateDict prefixes(const torch::Tensor& ids, const std::vector<int64_t>& lengths) {
  const auto mask = ops::Packing::from_lengths(lengths).mask();
  return {{"input_ids", ids.narrow(1, 0, mask.size(1)) * mask},
          {"attention_mask", mask.to(torch::kLong)}};
}

/// Each row alone, by the route that has Python's bits.
torch::Tensor last_logits(ExportedModel& plain, const torch::Tensor& ids,
                          const std::vector<int64_t>& lengths) {
  std::vector<torch::Tensor> rows;
  for (int64_t row = 0; row < ids.size(0); ++row) {
    const StateDict alone = prefixes(ids.narrow(0, row, 1), {lengths[row]});
    rows.push_back(plain->forward(alone, {"logits"}).at("logits")[0][-1]);
  }
  return torch::stack(rows);
}

bool is_causal_model(const std::string& name) {
  const auto description = exports() / name / "thaw-export.json";
  return exists(description) &&
         nlohmann::json::parse(read_bytes(description))["task"] == "causal-lm";
}

}  // namespace

TEST_CASE("growing rows give what each gives alone and whole", "[exports][any-model]") {
  for (const std::string& name : models_with_cases()) {
    if (!is_causal_model(name)) continue;
    INFO(name);
    ExportedModel model = load_packed(name), plain = load_plain(name);
    model->eval();
    plain->eval();
    torch::manual_seed(3);
    torch::Tensor ids = torch::randint(50, {3, 20});
    KeyValueCache cache(6);
    const auto check = [&](const std::vector<int64_t>& lengths) {
      CHECK_CLOSE(model->forward_last(prefixes(ids, lengths), "logits", cache),
                  last_logits(plain, ids, lengths), 1e-4);
      // Experts take their tokens from the whole batch, so they are computed again.
      if (name != "mixtral") CHECK(cache.lengths() == lengths);
    };
    check({5, 1, 3});
    check({6, 2, 4});
    check({7, 9, 5});
    cache.keep_rows({2, 0, 2});
    ids = ids.index_select(0, torch::tensor({2, 0, 2}));
    ids[2].slice(0, 5).fill_(7);
    check({6, 8, 6});
    cache.keep_rows({1});
    ids = ids.narrow(0, 1, 1);
    check({20});
  }
}

TEST_CASE("a continuation follows hooks, adapters, dtypes and autocast", "[exports]") {
  ExportedModel model = load_packed("llama");
  model->eval();
  const torch::Tensor ids = torch::randint(50, {2, 6});
  const auto check = [&](double tolerance, bool is_cached) {
    KeyValueCache cache;
    model->forward_last(prefixes(ids, {4, 2}), "logits", cache);
    CHECK_CLOSE(model->forward_last(prefixes(ids, {5, 3}), "logits", cache),
                last_logits(model, ids, {5, 3}), tolerance);
    CHECK(cache.lengths().empty() == !is_cached);
  };
  SECTION("a hook sees whole rows") {
    const auto hook = on_output(
        model, "model.layers.0.mlp",
        [](const Call&, const torch::Tensor& y) { return y + y.select(1, 0).unsqueeze(1); });
    check(1e-4, false);
  }
  SECTION("an adapter") {
    Lora lora = add_lora(model, "**.k_proj, **.v_proj");
    for (auto& parameter : lora.parameters()) parameter.detach().normal_(0, 0.3);
    check(1e-4, true);
  }
  SECTION("bfloat16") {
    model->to(torch::kBFloat16);
    check(5e-2, true);
  }
  SECTION("inference mode") {
    const c10::InferenceMode inference;
    check(1e-4, true);
  }
  SECTION("autocast") {
    const AutocastScope autocast(torch::kCPU);
    check(5e-2, true);
  }
}

TEST_CASE("what would continue wrongly is refused, and leaves the cache as it was", "[exports]") {
  ExportedModel model = load_packed("gpt2"), other = load_packed("llama");
  const torch::Tensor ids = torch::randint(1, 49, {2, 8});
  KeyValueCache cache;
  const auto next = [&](const StateDict& inputs) {
    return model->forward_last(inputs, "logits", cache);
  };
  CHECK_FAILS(next(prefixes(ids, {3, 2})), "eval mode");
  model->eval();
  other->eval();
  next(prefixes(ids, {3, 2}));

  const StateDict longer = prefixes(ids, {4, 3});
  CHECK_FAILS(next(prefixes(ids + 1, {4, 3})), "do not start with those that the cache holds");
  CHECK_FAILS(next(prefixes(ids, {4, 2})), "row 1 has 2 tokens");
  CHECK_FAILS(next(prefixes(ids.narrow(0, 0, 1), {4})), "keep_rows");
  CHECK_FAILS(next({{"input_ids", longer.at("input_ids")},
                    {"attention_mask", longer.at("attention_mask").flip(1)}}),
              "on the right");
  CHECK_FAILS(next({{"input_ids", ids}}), "need a padding mask");
  CHECK_FAILS(model->forward_last(longer, "loss", cache), "is not [batch, length, ...]");
  CHECK_FAILS(other->forward_last(longer, "logits", cache), "another model");
  CHECK_FAILS(load_plain("gpt2")->forward_last(longer, "logits", cache), "padding_mask");
  CHECK_FAILS(cache.keep_rows({2}), "no row 2");
  CHECK_CLOSE(next(longer), last_logits(model, ids, {4, 3}), 1e-4);
}

TEST_CASE("a model that sees later tokens cannot be continued") {
  ExportedModel model = load_tagger();
  model->eval();
  KeyValueCache cache;
  CHECK_FAILS(model->forward_last(tagger_inputs(), "logits", cache), "not causal");
}
