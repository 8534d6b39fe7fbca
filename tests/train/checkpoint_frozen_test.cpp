// Checkpoints of a model with frozen weights, which they share, and of an adapter on a base.
#include <thaw/adapt/lora.h>
#include <thaw/formats/read.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>
#include <thaw/train/ema.h>
#include <thaw/weights/load.h>

#include "core/checksum.h"
#include "support/full_disk.h"
#include "support/testing.h"

namespace {

namespace fs = std::filesystem;
using thaw::testing::ContainsSubstring;
using thaw::testing::read_bytes;

constexpr uintmax_t matrix_bytes = sizeof(float) * 128 * 128;

/// Two frozen matrices below a head.
struct Stack : torch::nn::Module {
  Stack() {
    for (const auto& layer : {low, high}) {
      for (const auto& parameter : layer->parameters()) parameter.requires_grad_(false);
    }
  }

  torch::Tensor forward(const torch::Tensor& x) { return head(high(low(x).tanh()).tanh()); }

  torch::nn::Linear low = register_module("low", torch::nn::Linear(128, 128));
  torch::nn::Linear high = register_module("high", torch::nn::Linear(128, 128));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(128, 1));
};

std::shared_ptr<Stack> stack_of_seed(uint64_t seed) {
  torch::manual_seed(seed);
  return std::make_shared<Stack>();
}

void check_weights(const thaw::ModuleRef& model, const thaw::StateDict& expected) {
  const auto actual = thaw::state_dict(model);
  CHECK(actual.size() == expected.size());
  for (const auto& [name, tensor] : expected) {
    CAPTURE(name);
    CHECK(actual.at(name).equal(tensor));
  }
}

/// The bytes of the files that are in this checkpoint alone.
uintmax_t own_bytes(const fs::path& checkpoint) {
  uintmax_t bytes = 0;
  for (const auto& file : fs::directory_iterator(checkpoint)) {
    if (file.hard_link_count() == 1) bytes += file.file_size();
  }
  return bytes;
}

/// Of the small files, which are in every checkpoint, there is less than one matrix's worth.
uintmax_t matrices_written(const fs::path& checkpoint) {
  return own_bytes(checkpoint) / matrix_bytes;
}

struct FrozenRun {
  FrozenRun() = default;
  explicit FrozenRun(const thaw::CheckpointOptions& options)
      : checkpoints(dir / "run", model, options) {}

  /// Moves the head, so that each checkpoint is another.
  fs::path save(int64_t step, double loss = 0) {
    model->head->bias.detach().fill_(step);
    weights[step] = thaw::state_dict(model).clone();
    return checkpoints.save({.step = step, .numbers = {{"loss", loss}}});
  }

  /// A model with other weights throughout gets those of the checkpoint, in either way.
  void check_whole(const fs::path& checkpoint, int64_t step) const {
    const auto resumed = stack_of_seed(2), loaded = stack_of_seed(3);
    CHECK(thaw::Checkpointer(dir / "other", resumed).load(checkpoint).step == step);
    check_weights(resumed, weights.at(step));
    thaw::load_weights(loaded, checkpoint / "model.safetensors");
    check_weights(loaded, weights.at(step));
  }

  thaw::testing::TempDir dir;
  thaw::testing::LogCapture log;
  std::shared_ptr<Stack> model = stack_of_seed(1);
  thaw::Checkpointer checkpoints{dir / "run", model};
  std::map<int64_t, thaw::StateDict> weights;
};

/// One life of a program that trains an adapter.
struct AdapterRun {
  AdapterRun(const fs::path& folder, uint64_t base_seed)
      : model(stack_of_seed(base_seed)),
        checkpoints(folder, model, {.optimizer = &optimizer, .keep = 2}) {}

  fs::path train_until(int64_t last) {
    fs::path saved;
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < last;) {
      optimizer.zero_grad();
      model->forward(torch::randn({4, 128})).square().sum().backward();
      optimizer.step();
      saved = checkpoints.save({.step = ++step});
    }
    return saved;
  }

  thaw::testing::LogCapture log;
  std::shared_ptr<Stack> model;
  thaw::Lora lora = thaw::add_lora(model, "low, high", {.rank = 2});
  thaw::AdamW optimizer{lora.parameters(), {.lr = 0.01}};
  thaw::Checkpointer checkpoints;
};

}  // namespace

TEST_CASE_METHOD(FrozenRun, "frozen weights are written once, also across a resume") {
  CHECK(matrices_written(save(1)) == 2);
  CHECK(matrices_written(save(2)) == 0);
  const auto later = stack_of_seed(5);
  const thaw::Checkpointer resumed(dir / "run", later);
  CHECK(resumed.resume().value().step == 2);
  check_weights(later, weights.at(2));
  CHECK(matrices_written(resumed.save({.step = 3})) == 0);
}

TEST_CASE_METHOD(FrozenRun, "a frozen weight that changes is saved anew, however it was changed") {
  const auto first = save(1);
  torch::Tensor& weight = model->high->weight;
  SECTION("through its memory, which no counter sees") { weight.data_ptr<float>()[9000] += 1; }
  SECTION("to other bits of the same value") {
    weight.data_ptr<float>()[0] = 0.0F;
    save(2);
    weight.data_ptr<float>()[0] = -0.0F;
  }
  SECTION("by other memory") { weight.set_data(weight.t().contiguous()); }
  SECTION("while it was thawed between two saves") {
    weight.requires_grad_(true).detach().mul_(2);
    weight.requires_grad_(false);
  }
  const auto changed = save(3);
  CHECK(matrices_written(changed) == 1);
  check_whole(first, 1);
  check_whole(changed, 3);
  CHECK(matrices_written(save(4)) == 0);
}

TEST_CASE_METHOD(FrozenRun, "a thaw writes the weight that thawed, and no other") {
  save(1);
  model->low->weight.requires_grad_(true).detach().add_(1);
  const auto thawed = save(2);
  CHECK(matrices_written(thawed) == 1);
  check_whole(thawed, 2);

  // With nothing frozen, the model is one file, in the format that had no others.
  model->high->weight.requires_grad_(true);
  const auto all = save(3);
  CHECK(fs::file_size(all / "model.safetensors") > 2 * matrix_bytes);
  CHECK(nlohmann::json::parse(read_bytes(all / "checkpoint.json")).at("version") == 2);
  check_whole(all, 3);
}

TEST_CASE("pruning leaves the latest and the best whole, and nothing else") {
  FrozenRun run({.keep = 1, .best = {{.metric = "loss"}}});
  for (int64_t step = 1; step <= 6; ++step) {
    if (step % 2 == 1) run.model->low->weight.add_(1);
    run.save(step, step == 2 ? 0.1 : 0.5);
  }
  const auto kept = thaw::list_checkpoints(run.dir / "run");
  REQUIRE(kept.size() == 2);
  CHECK(std::distance(fs::directory_iterator(run.dir / "run"), {}) == 2);
  run.check_whole(kept[0], 2);
  run.check_whole(kept[1], 6);
  CHECK(fs::hard_link_count(kept[1] / "frozen.model.3.safetensors") == 2);
  thaw::remove_checkpoints(run.dir / "run");
  CHECK(fs::is_empty(run.dir / "run"));
}

TEST_CASE_METHOD(FrozenRun, "a checkpoint may be copied, moved or deleted by hand") {
  const auto first = save(1), second = save(2), third = save(3);
  fs::copy(second, dir / "copy");
  fs::rename(third, dir / "moved");
  fs::remove_all(first);
  check_whole(second, 2);
  fs::remove_all(dir / "run");
  check_whole(dir / "copy", 2);
  check_whole(dir / "moved", 3);
  check_whole(save(4), 4);

  fs::create_symlink(dir / "copy/model.safetensors", dir / "link.safetensors");
  CHECK(thaw::read_state_dict(dir / "link.safetensors").size() == 6);
  fs::copy(dir / "copy/model.safetensors", dir / "alone.safetensors");
  CHECK_FAILS(thaw::read_state_dict(dir / "alone.safetensors"),
              "is continued in \"frozen.model.1.safetensors\", which is not beside it");
}

TEST_CASE_METHOD(FrozenRun, "a damaged file of a frozen weight is never used or passed on") {
  save(1);
  const auto shared = save(2) / "frozen.model.1.safetensors";
  std::fstream(shared, std::ios::in | std::ios::out).seekp(5000) << "damage";

  const auto other = stack_of_seed(2);
  CHECK_FAILS(thaw::Checkpointer(dir / "run", other).resume(),
              "frozen.model.1.safetensors does not match its checksum");
  // A program that starts from the same weights loses nothing.
  const auto same = stack_of_seed(1);
  log.lines.clear();
  CHECK(thaw::Checkpointer(dir / "run", same).resume().value().step == 2);
  check_weights(same, weights.at(2));
  CHECK_THAT(log.lines.at(0), ContainsSubstring("The model already had that weight"));

  const auto next = save(3);
  CHECK(matrices_written(next) == 1);
  check_whole(next, 3);
}

TEST_CASE_METHOD(FrozenRun, "a save that fails or is killed harms no shared file") {
  const auto first = save(1);
  model->high->weight.add_(1);
  SECTION("the disk fills") {
    const thaw::testing::FullDisk limit(matrix_bytes / 2);
    CHECK_THROWS_AS(save(2), thaw::Error);
  }
  SECTION("a draft is left, with a link") {
    fs::create_directory(dir / "run/.saving");
    fs::create_hard_link(first / "frozen.model.1.safetensors",
                         dir / "run/.saving/frozen.model.3.safetensors");
  }
  check_whole(save(3), 3);
  check_whole(first, 1);
  CHECK(std::distance(fs::directory_iterator(dir / "run"), {}) == 2);
}

TEST_CASE_METHOD(FrozenRun,
                 "tied weights, large buffers, other models and averages are shared too") {
  model->high->weight.set_data(model->low->weight);
  model->register_buffer("table", torch::randn({128, 128}));
  auto teacher = stack_of_seed(7);
  thaw::Ema average(model);
  const thaw::Checkpointer all(dir / "all", model,
                               {.state = {{"teacher", &teacher}, {"average", &average}}});
  all.save({.step = 1});
  model->head->bias.detach().add_(1);
  average.update();
  const auto second = all.save({.step = 2});
  CHECK(matrices_written(second) == 0);
  const auto file = thaw::read_state_dict(second / "model.safetensors");
  CHECK(file.at("low.weight").data_ptr() == file.at("high.weight").data_ptr());

  const auto of_model = thaw::state_dict(model).clone(),
             of_teacher = thaw::state_dict(teacher).clone();
  const auto of_average = average.state_dict().clone();
  for (const auto& stack : {model, teacher}) {
    for (const auto& [_, tensor] : thaw::state_dict(stack)) tensor.zero_();
  }
  average.update();
  all.load(second);
  check_weights(model, of_model);
  check_weights(teacher, of_teacher);
  for (const auto& [name, tensor] : of_average) CHECK(average.state_dict().at(name).equal(tensor));
}

TEST_CASE_METHOD(FrozenRun, "frozen weights tell one model from another") {
  save(1);
  const auto other = stack_of_seed(1);
  other->low->weight.set_data(torch::zeros({64, 256}));
  const thaw::Checkpointer others(dir / "run", other);
  CHECK_FAILS(others.resume(), "another model");
  CHECK_FAILS(others.save({.step = 2}), "\"low.weight\" is F32 128x128 there and F32 64x256 here");
}

TEST_CASE("an adapter's checkpoint holds no base, and resumes exactly on the same one") {
  const thaw::testing::TempDir dir;
  const auto unbroken = AdapterRun(dir / "unbroken", 1).train_until(5);
  const auto first = AdapterRun(dir / "broken", 1).train_until(1);
  CHECK(own_bytes(first) < matrix_bytes / 2);
  AdapterRun(dir / "broken", 1).train_until(3);
  const auto resumed = AdapterRun(dir / "broken", 1).train_until(5);
  CHECK(read_bytes(resumed / "checksums.txt") == read_bytes(unbroken / "checksums.txt"));
  CHECK(thaw::list_checkpoints(dir / "broken").size() == 2);

  AdapterRun run(dir / "elsewhere", 1);
  const auto report =
      thaw::load_weights(run.model, resumed / "model.safetensors", {.strict = false});
  CHECK(report.loaded.size() == 4);
  const auto& bias = run.model->low->bias;
  CHECK(nlohmann::json::parse(
            read_bytes(resumed / "checkpoint.json"))["frozen"]["model"]["low.bias"] ==
        "F32 128 " + thaw::detail::checksum({static_cast<char*>(bias.data_ptr()), bias.nbytes()}));
}

TEST_CASE("a resume on another base is refused, and changes nothing") {
  const thaw::testing::TempDir dir;
  const auto saved = AdapterRun(dir.path(), 1).train_until(2);
  const bool is_near = GENERATE(false, true);
  AdapterRun other(dir.path(), is_near ? 1 : 2);
  if (is_near) other.model->high->bias.data_ptr<float>()[5] += 1e-6F;
  const auto before = thaw::state_dict(other.model).clone();
  CHECK_FAILS(other.checkpoints.resume(), "trained on another base");
  CHECK_FAILS(other.checkpoints.load(saved),
              is_near ? "1 of the base's 6 weights: \"high.bias\"" : "6 of the base's 6");
  check_weights(other.model, before);
  CHECK_FAILS(other.checkpoints.save({.step = 3}), "holds the checkpoints of an earlier run");

  other.model->low->weight.set_data(other.model->low->weight.to(torch::kBFloat16));
  CHECK_FAILS(other.checkpoints.resume(), "is F32 128x128 there and BF16 128x128 here");
}

TEST_CASE("what changes in an adapter's base is saved, and comes back in every later life") {
  const thaw::testing::TempDir dir;
  thaw::StateDict expected;
  {
    AdapterRun run(dir.path(), 1);
    run.model->low->weight.data_ptr<float>()[77] = 3;
    run.model->high->bias.zero_();
    // Another Checkpointer does not take the changed weights for the base.
    const thaw::Checkpointer second(dir.path(), run.model, {.optimizer = &run.optimizer});
    CHECK(matrices_written(second.save({.step = 1})) == 1);
    expected = thaw::state_dict(run.model).clone();
  }
  AdapterRun(dir.path(), 1).train_until(4);
  AdapterRun last(dir.path(), 1);
  CHECK(matrices_written(last.train_until(5)) == 0);
  CHECK_SAME(last.model->low->weight, expected.at("low.weight"));
  CHECK_SAME(last.model->high->bias, expected.at("high.bias"));
  CHECK_FAILS(AdapterRun(dir.path(), 2).train_until(6), "another base");
}

TEST_CASE_METHOD(FrozenRun, "a base that is adapted in the course of a run is saved") {
  model->low->weight.add_(1);
  const auto lora = thaw::add_lora(model, "low", {.rank = 2});
  const auto saved = save(1);
  const auto fresh = stack_of_seed(2);
  const auto again = thaw::add_lora(fresh, "low", {.rank = 2});
  thaw::Checkpointer(dir / "run", fresh).load(saved);
  check_weights(fresh, weights.at(1));
}

// The fixture was saved from a frozen matrix of 0.5 and a head of 2, all in one file.
TEST_CASE("the version-2 checkpoint loads, and its run goes on in version 3") {
  const thaw::testing::TempDir dir;
  const thaw::testing::LogCapture quiet;
  fs::copy(thaw::testing::fixture("checkpoint-v2"), dir / "run", fs::copy_options::recursive);
  const torch::nn::Sequential model(torch::nn::Linear(64, 64), torch::nn::Linear(64, 1));
  const auto weights = model->named_parameters();
  weights["0.weight"].requires_grad_(false);
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.25));
  const thaw::Checkpointer checkpoints(dir / "run", model, {.optimizer = &optimizer, .keep = 1});
  CHECK(checkpoints.resume().value().step == 7);
  CHECK_SAME(weights["0.weight"], torch::full({64, 64}, 0.5));
  CHECK_SAME(weights["1.weight"], torch::full({1, 64}, 2.0));

  const auto next = checkpoints.save({.step = 8});
  CHECK(thaw::list_checkpoints(dir / "run") == std::vector{next});
  CHECK(nlohmann::json::parse(read_bytes(next / "checkpoint.json")).at("version") == 3);
  CHECK_SAME(thaw::read_state_dict(next).at("0.weight"), torch::full({64, 64}, 0.5));
}
