#include <csignal>
#include <random>

#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>

#include "formats/samples.h"
#include "support/full_disk.h"

namespace thaw::testing {
namespace {

StateDict four_layers(double value) {
  StateDict tensors;
  for (int i = 0; i < 4; ++i)
    tensors.insert("layer." + std::to_string(i), torch::full({100}, value + i));
  return tensors;
}

std::vector<std::string> files_in(const TempDir& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

TEST_CASE("tensors of any layout round-trip") {
  const auto images = torch::randn({2, 3, 4, 5});
  const StateDict tensors{{"transposed", torch::randn({3, 5}).t()},
                          {"channels_last", images.contiguous(torch::MemoryFormat::ChannelsLast)},
                          {"slice", images.slice(3, 1, 5, 2)},
                          {"expanded", torch::arange(3).expand({4, 3})},
                          {"conjugate", torch::randn({3}, torch::kComplexFloat).conj()},
                          {"scalar", torch::tensor(2.5, torch::kFloat64)},
                          {"empty", torch::zeros({0, 7})},
                          {"trainable", torch::randn({2}, torch::requires_grad())},
                          {"sch\u00f6n \"\n", torch::ones({1}, torch::kBool)}};
  const TempDir folder;
  write_safetensors(folder / "new/w.safetensors", tensors);
  check_same_tensors(read_state_dict(folder / "new/w.safetensors"), tensors);
  check_same_tensors(read_state_dict(folder / "new/w.safetensors", {.map = true}), tensors);

  write_safetensors(folder / "none", {});
  CHECK(read_state_dict(folder / "none").empty());
}

TEST_CASE("random state dicts round-trip, whole and in shards") {
  std::mt19937 random(7);
  torch::manual_seed(7);
  const at::ScalarType dtypes[] = {at::kBool,  at::kByte,   at::kShort,
                                   at::kLong,  at::kHalf,   at::kBFloat16,
                                   at::kFloat, at::kDouble, at::kComplexFloat};
  const TempDir folder;
  for (int round = 0; round < 40; ++round) {
    StateDict tensors;
    tensors.metadata() = {{"format", "pt"}, {"round", std::to_string(round)}};
    at::Tensor tensor;
    for (size_t count = 1 + random() % 8; tensors.size() < count;) {
      if (!tensor.defined() || random() % 5 != 0) {  // Else a tie.
        std::vector<int64_t> shape(random() % 4);
        for (auto& size : shape) size = static_cast<int64_t>(random() % 5);
        tensor = (torch::rand(shape) * 100).to(dtypes[random() % std::size(dtypes)]);
        if (random() % 2 == 0) tensor = tensor.transpose(0, -1);
      }
      tensors.insert("t." + std::to_string(random()), tensor);
    }
    write_safetensors(folder / "model.safetensors", tensors, {.max_shard_bytes = round % 3 * 40L});
    const StateDict read = read_state_dict(folder.path());
    check_same_tensors(read, tensors);
    CHECK(read.metadata() == tensors.metadata());
  }
}

TEST_CASE("a tied tensor is stored once and read under all its names") {
  const auto table = torch::randn({100, 10});
  const TempDir folder;
  const auto path = folder / "w.safetensors";
  write_safetensors(path, {{"table", table}, {"head", table.detach()}, {"row", table[0]}});
  CHECK(std::filesystem::file_size(path) < 1.2 * 4000);
  const StateDict read = read_state_dict(path);
  CHECK_SAME(read.at("head"), table);
  CHECK_SAME(read.at("row"), table[0]);
  CHECK(read.at("head").is_same(read.at("table")));
}

TEST_CASE("saving over the file that tensors were mapped from leaves both whole") {
  const TempDir folder;
  const auto path = folder / "model.safetensors";
  const WriteOptions options{.max_shard_bytes = GENERATE(0, 800)};
  write_safetensors(path, four_layers(1), options);
  const StateDict old = read_state_dict(path, {.map = true});
  write_safetensors(path, old, options);
  check_same_tensors(read_state_dict(path), four_layers(1));
  write_safetensors(path, four_layers(9), options);
  check_same_tensors(old, four_layers(1));
  check_same_tensors(read_state_dict(path), four_layers(9));
}

TEST_CASE("a tensor outlives its state dict and its file, and writing to it spares the file") {
  const TempDir folder;
  write_safetensors(folder / "w", four_layers(1));
  const at::Tensor tensor =
      read_state_dict(folder / "w", {.map = GENERATE(false, true)}).at("layer.0");
  tensor.add_(1);
  check_same_tensors(read_state_dict(folder / "w"), four_layers(1));
  std::filesystem::remove(folder / "w");
  CHECK_SAME(tensor, torch::full({100}, 2.0));
}

TEST_CASE("tensors survive a file that is overwritten in place") {
  const TempDir folder;
  write_safetensors(folder / "w", four_layers(1));
  const StateDict read = read_state_dict(folder / "w");
  folder.write("w", "gone");
  check_same_tensors(read, four_layers(1));
}

TEST_CASE("shards have the usual names, and replacing weights leaves no stale file") {
  const TempDir folder;
  const auto path = folder / "model.safetensors";
  write_safetensors(path, four_layers(0));
  write_safetensors(path, four_layers(1), {.max_shard_bytes = 800});
  CHECK(files_in(folder) == std::vector<std::string>{"model-00001-of-00002.safetensors",
                                                     "model-00002-of-00002.safetensors",
                                                     "model.safetensors.index.json"});
  const auto index = nlohmann::json::parse(read_bytes(folder / "model.safetensors.index.json"));
  CHECK(index["metadata"]["total_size"] == 1600);
  CHECK(index["weight_map"]["layer.2"] == "model-00002-of-00002.safetensors");

  write_safetensors(path, four_layers(2), {.max_shard_bytes = 800});
  CHECK(files_in(folder).size() == 3);
  write_safetensors(path, four_layers(3), {.max_shard_bytes = 1});
  CHECK(files_in(folder).size() == 5);
  check_same_tensors(read_state_dict(folder / "model.safetensors.index.json"), four_layers(3));
  write_safetensors(path, four_layers(4));
  CHECK(files_in(folder) == std::vector<std::string>{"model.safetensors"});
}

TEST_CASE("a disk that fills during a write leaves the old weights") {
  const TempDir folder;
  const auto path = folder / "model.safetensors";
  const int64_t shard_bytes = GENERATE(0, 1200);
  write_safetensors(path, four_layers(1), {.max_shard_bytes = shard_bytes});
  const auto files = files_in(folder);
  StateDict larger = four_layers(5);
  larger.set("layer.3", torch::zeros({10'000}));
  const auto write = [&] {
    const thaw::testing::FullDisk disk(4000);
    write_safetensors(path, larger, {.max_shard_bytes = shard_bytes});
  };
  CHECK_FAILS(write(), "cannot write");
  CHECK(files_in(folder) == files);
  check_same_tensors(read_state_dict(path), four_layers(1));
}

TEST_CASE("what the format cannot hold is refused before anything is written") {
  const TempDir folder;
  const auto path = folder / "w";
  const auto one = torch::ones({1});
  CHECK_FAILS(write_safetensors(path, {{"a", at::Tensor()}}), "\"a\" holds no data");
  CHECK_FAILS(write_safetensors(path, {{"a", one.to_sparse()}}), "not a dense tensor");
  CHECK_FAILS(write_safetensors(path, {{"a", one.to(at::kComplexDouble)}}), "ComplexDouble");
  CHECK_FAILS(write_safetensors(path, {{"__metadata__", one}}), "reserves");
  CHECK_FAILS(write_safetensors(path, {{"\xFF", one}}), "not UTF-8");
  CHECK_FAILS(write_safetensors(path, {{"a", one}}, {.max_shard_bytes = -1}), "negative");
  CHECK_FAILS(write_safetensors(folder.path(), {{"a", one}}), "is a folder");
  CHECK(files_in(folder).empty());
}

TEST_CASE("a header may have any order, no padding and unaligned offsets") {
  const StateDict read = read_from_bytes(safetensors_bytes(
      R"({"b":{"shape":[],"data_offsets":[1,5],"dtype":"F32"},"__metadata__":{"k":"v"},)"
      R"("a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
      R"("c":{"dtype":"I64","shape":[2,0],"data_offsets":[1,1]}})",
      std::string("\x07\x00\x00\x80\x3F", 5)));
  CHECK(read.at("a").item<int>() == 7);
  CHECK(read.at("b").item<float>() == 1);
  CHECK(reinterpret_cast<uintptr_t>(read.at("b").data_ptr()) % 4 == 0);
  CHECK(read.at("c").sizes() == at::IntArrayRef{2, 0});
  CHECK(read.metadata().at("k") == "v");
}

TEST_CASE("a header of any length is told from other formats") {
  // 640 starts like a pickle, 123 like JSON, 60 like HTML and 19,280 like a zip.
  std::string header = "{}";
  header.resize(GENERATE(640, 123, 60, 19'280), ' ');
  CHECK(read_from_bytes(safetensors_bytes(header, "")).empty());
}

TEST_CASE("a broken safetensors file is refused with the cause") {
  const auto entry = [](const std::string& name, const std::string& shape,
                        const std::string& offsets, const std::string& dtype = "U8") {
    return "\"" + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
           R"(],"data_offsets":[)" + offsets + "]}";
  };
  const auto read = [](const std::string& entries, size_t data_bytes) {
    return read_from_bytes(safetensors_bytes("{" + entries + "}", std::string(data_bytes, 'x')));
  };
  const std::string a = entry("a", "4", "0,4");
  CHECK(read(a, 4).size() == 1);
  CHECK_FAILS(read(a, 3), "is cut off");
  CHECK_FAILS(read(a, 5), "1 trailing bytes");
  CHECK_FAILS(read(a + "," + a, 4), "\"a\" twice");
  CHECK_FAILS(read(a + ",", 4), "not valid JSON");
  CHECK_FAILS(read("\"a\":", 0), "not valid JSON");
  CHECK_FAILS(read(a + "," + entry("b", "4", "3,7"), 7), "\"b\" overlaps");
  CHECK_FAILS(read(a + "," + entry("b", "4", "5,9"), 9), "gap before \"b\"");
  CHECK_FAILS(read(entry("a", "4", "0,4", "F7"), 4), "unknown dtype \"F7\"");
  CHECK_FAILS(read(entry("a", "4", "0,4", "F32"), 4), "needs 16");
  CHECK_FAILS(read(entry("a", "4", "4,0"), 4), "needs 4");
  CHECK_FAILS(read(entry("a", "-4", "0,4"), 4), "lacks a valid");
  CHECK_FAILS(read(entry("a", "4.0", "0,4"), 4), "lacks a valid");
  CHECK_FAILS(read("\"a\":3", 0), "lacks a valid");
  CHECK_FAILS(read(entry("a", "4294967296,4294967296", "0,0"), 0), "overflows");
  CHECK_FAILS(read(entry("a", "0,4294967296,4294967296", "0,0"), 0), "overflows");
  CHECK_FAILS(read(entry("a", "1000000000000", "0,1000000000000"), 4), "is cut off");
  CHECK_FAILS(read(R"("__metadata__":{"k":1})", 0), "strings to strings");
  CHECK_FAILS(read("\"a\":" + std::string(100, '['), 0), "more than 64 levels");
  CHECK_FAILS(read_from_bytes(std::string("\x01\xE1\xF5\x05\0\0\0\0{}", 10)),
              "limit is 100,000,000");
}

TEST_CASE("weights on a GPU are written, and read back tied", "[cuda]") {
  const DeviceScope scope(cuda_device());
  const auto table = torch::randn({5, 3}, current_device()).t();
  const TempDir folder;
  write_safetensors(folder / "w", {{"a", table}, {"b", table}});
  const StateDict read = read_state_dict(folder / "w");
  CHECK(read.at("a").device() == cuda_device());
  CHECK(read.at("a").is_same(read.at("b")));
  CHECK(read.at("b").equal(table));
}

}  // namespace thaw::testing
