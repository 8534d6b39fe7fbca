// Reading and writing lose nothing, and leak nothing.
#include <thread>

#include <sys/stat.h>

#include <thaw/formats/safetensors.h>

#include "formats/samples.h"

namespace thaw::testing {
namespace {

namespace fs = std::filesystem;

WriteOptions in_shards() { return {.max_shard_bytes = 8}; }

StateDict two_tensors(double value) {
  return {{"a", torch::full({2}, value)}, {"b", torch::full({2}, -value)}};
}

}  // namespace

TEST_CASE("the values of a torch.save file are read, and written only on request") {
  StateDict weights = read_sample(GENERATE("private_2.pt", "private_4.pt"));
  CHECK(weights.metadata() == StateDict::Metadata{{"epoch", "3"},
                                                  {"hyper_parameters.api_key", "hunter2"},
                                                  {"hyper_parameters.count", "200"},
                                                  {"hyper_parameters.done", "True"},
                                                  {"hyper_parameters.half", "2"},
                                                  {"hyper_parameters.home", "/home/alice/runs"},
                                                  {"hyper_parameters.loss", "0.25"},
                                                  {"hyper_parameters.rate", "-1.5"},
                                                  {"hyper_parameters.step", "-200"}});
  const TempDir folder;
  const auto written = [&](const StateDict& tensors, const WriteOptions& options = {}) {
    write_safetensors(folder / "w", tensors, options);
    return read_state_dict(folder / "w").metadata();
  };
  StateDict other = two_tensors(1);
  other.metadata() = weights.metadata();
  for (const StateDict& each : {weights, weights.clone(), other}) {
    CHECK(written(each) == StateDict::Metadata{{"format", "pt"}});
  }
  CHECK(written(weights, {.include_values = "epoch"}) ==
        StateDict::Metadata{{"epoch", "3"}, {"format", "pt"}});
  CHECK(written(weights, {.include_values = "hyper_parameters, !**.api_key"}).size() == 8);
  CHECK_FAILS(written(weights, {.include_values = "epochs"}), "Did you mean \"epoch\"");
  weights.metadata()["epoch"] = "4";
  CHECK(written(weights).at("epoch") == "4");
}

TEST_CASE("sets of shards in one folder leave each other alone") {
  const auto [first, second] =
      GENERATE(table<std::string, std::string>({{"ckpt.100", "ckpt.200"},
                                                {"model-b.safetensors", "model.safetensors"},
                                                {"w", "w.safetensors"}}));
  const TempDir folder;
  write_safetensors(folder / first, two_tensors(1), in_shards());
  for (const double value : {2, 3, 4}) {
    write_safetensors(folder / second, two_tensors(value), in_shards());
    check_same_tensors(read_state_dict(folder / first), two_tensors(1));
    check_same_tensors(read_state_dict(folder / second), two_tensors(value));
  }
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 6);
}

TEST_CASE("a shard that another index names, or that none does, is not touched") {
  const TempDir folder;
  const auto path = folder / "model.safetensors";
  const auto shard = folder / "model-00001-of-00002.safetensors";
  write_safetensors(path, two_tensors(1), in_shards());
  fs::copy(folder / "model.safetensors.index.json", folder / "best.index.json");
  CHECK_FAILS(write_safetensors(shard, two_tensors(2)), "belongs to \"best.index.json\"");
  write_safetensors(path, two_tensors(2));
  check_same_tensors(read_state_dict(folder / "best"), two_tensors(1));

  fs::remove(folder / "best.index.json");
  const auto bytes = read_bytes(shard);
  write_safetensors(path, two_tensors(3), in_shards());
  CHECK((read_bytes(shard) == bytes));
}

TEST_CASE("two writers of the same shards take turns") {
  const TempDir folder;
  const auto write = [&](double value) {
    for (int i = 0; i < 20; ++i) write_safetensors(folder / "w", two_tensors(value), in_shards());
  };
  {
    const std::jthread other(write, 1);
    write(2);
  }
  const StateDict read = read_state_dict(folder / "w");
  CHECK_SAME(read.at("a"), -read.at("b"));
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 3);
}

TEST_CASE("private weights stay private, whole or in shards") {
  const TempDir folder;
  const auto mode = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder.write("w", "old"), mode);
  for (const int64_t bytes : {0, 8, 8, 0}) {
    write_safetensors(folder / "w", two_tensors(1), {.max_shard_bytes = bytes});
    for (const auto& file : fs::directory_iterator(folder.path())) {
      CHECK(file.status().permissions() == mode);
    }
  }
}

TEST_CASE("a link stays a link, and what is no file is refused") {
  const TempDir folder;
  folder.write("disk/w", "old");
  fs::create_symlink("disk/w", folder / "link");
  write_safetensors(folder / "link", two_tensors(1));
  CHECK_FAILS(write_safetensors(folder / "link", two_tensors(2), in_shards()), "is a link");
  CHECK(fs::is_symlink(folder / "link"));
  check_same_tensors(read_state_dict(folder / "disk/w"), two_tensors(1));

  fs::create_symlink("unmounted/w", folder / "dangling");
  CHECK_FAILS(write_safetensors(folder / "dangling", two_tensors(1)), "which does not exist");
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_FAILS(
      write_safetensors(folder / "pipe", two_tensors(1), {.max_shard_bytes = GENERATE(0, 8)}),
      "it is a FIFO");
  CHECK(fs::is_fifo(folder / "pipe"));
}

TEST_CASE("a flipped bit in a torch.save file is refused, if the file has checksums") {
  std::string bytes = read_bytes(sample("bare.pt"));
  const float five = 5;
  bytes[bytes.find(std::string_view(reinterpret_cast<const char*>(&five), 4)) + 3] ^= 0x20;
  CHECK_FAILS(read_from_bytes(bytes), "does not match its CRC");
  CHECK(read_sample("no_crc.pt").at("weight").sum().item<float>() == 5);
}

TEST_CASE("sparse tensors are read, and an unreadable one does not bar the rest") {
  const LogCapture log;
  const StateDict read = read_sample("special.pt");
  for (const char* name : {"coo", "csr", "csc"}) {
    CHECK(read.at(name).layout() != at::kStrided);
    CHECK_SAME(read.at(name).to_dense(), read.at("weight"));
  }
  CHECK(read.at("meta").is_meta());
  CHECK_THAT(log.lines.at(0), ContainsSubstring("\"meta\" as a quantised, meta or other"));
}

TEST_CASE("what C++'s torch::save wrote is read") {
  const TempDir folder;
  const torch::nn::Sequential model(torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3));
  torch::save(model, folder / "model.pt");
  StateDict expected;
  for (const auto& all : {model->named_parameters(), model->named_buffers()}) {
    for (const auto& item : all) expected.insert(item.key(), item.value());
  }
  check_same_tensors(read_state_dict(folder / "model.pt"), expected);
  CHECK(read_sample("script.pt").names() == std::vector<std::string>{"weight", "bias"});
}

TEST_CASE("a folder with an adapter is not read as if it had none") {
  const TempDir folder;
  write_safetensors(folder / "model.safetensors", two_tensors(1));
  folder.write("adapter_config.json", "{}");
  CHECK_FAILS(read_state_dict(folder.path()), "holds an adapter, \"adapter_config.json\"");
  CHECK(read_state_dict(folder / "model.safetensors").size() == 2);
}

// A header that was parsed to its end would be refused for the syntax error there.
TEST_CASE("a header of nonsense is refused where the nonsense starts") {
  std::string objects;
  for (int i = 0; i < 2000; ++i) objects += "{},";
  const auto read = [](const std::string& header) {
    read_from_bytes(safetensors_bytes(header, ""));
  };
  CHECK_FAILS(read(R"({"a":[)" + objects), "more values than any tensor needs");
  CHECK_FAILS(read(R"({"a":{"shape":[)" + objects), "more values than any tensor needs");
  CHECK_FAILS(read(R"({"__metadata__":{"a":[)" + objects), "strings to strings");
  CHECK_FAILS(read(R"({"a":{},"b":)"), "\"a\" lacks a valid");
  CHECK_FAILS(read("[" + objects), "not a JSON object");
}

}  // namespace thaw::testing
