#include <sys/stat.h>

#include <thaw/formats/safetensors.h>

#include "formats/samples.h"

namespace thaw::testing {
namespace {

/// "NUMBERS", then numbers in text.
StateDict read_numbers(const std::filesystem::path& file) {
  std::istringstream text(read_bytes(file).substr(7));
  const std::vector<float> numbers(std::istream_iterator<float>(text), {});
  return {{"all.numbers", torch::tensor(numbers)}};
}

}  // namespace

TEST_CASE("what thaw writes equals what Python's safetensors writes, byte for byte") {
  const std::string name = GENERATE("kinds.safetensors", "newer.safetensors", "model.safetensors");
  const TempDir folder;
  write_safetensors(folder / name, read_sample(name));
  CHECK((read_bytes(folder / name) == read_bytes(sample(name))));
}

TEST_CASE("a file is told by its content, not by its name") {
  const TempDir folder;
  const StateDict expected = read_sample("model.safetensors");
  folder.write("a.safetensors", read_bytes(sample("model.pt")));
  folder.write("b.bin", read_bytes(sample("model.safetensors")));
  check_same_tensors(read_state_dict(folder / "a.safetensors"), expected);
  check_same_tensors(read_state_dict(folder / "b.bin", {.format = "safetensors"}), expected);
  CHECK_FAILS(read_state_dict(folder / "b.bin", {.format = "torch"}), "not \"torch\"");
}

TEST_CASE("files that are not weights are named, with what to do") {
  CHECK_FAILS(read_from_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"),
              "Git LFS pointer, not the weights. Run `git lfs pull`");
  CHECK_FAILS(read_from_bytes("\n<!DOCTYPE html><title>404</title>"), "is an HTML page");
  CHECK_FAILS(read_from_bytes("\xEF\xBB\xBF<html></html>"), "is an HTML page");
  CHECK_FAILS(read_from_bytes(R"({"error": "Repository not found"})"), "server's error message");
  CHECK_FAILS(read_from_bytes(""), "is empty");
  CHECK_FAILS(read_from_bytes(std::string(100, '\0')), "starts with zeros");
  CHECK_FAILS(read_from_bytes(std::string("GGUF\3\0\0\0\1\0", 10)), "is a GGUF file");
  CHECK_FAILS(read_from_bytes("\x1F\x8B\x08 and so on"), "is compressed");
  CHECK_FAILS(read_from_bytes("Entry not found"), "is neither");
  CHECK_FAILS(read_from_bytes("```json\n{}\n```"), "is neither");
  CHECK_FAILS(read_sample("whole_model.pt"), "whole pickled model");
  CHECK_FAILS(read_sample("whole_model_legacy.pt"), "whole pickled model under \"model\"");
  CHECK_FAILS(read_sample("plain.pkl"), "is a plain pickle");
  CHECK_FAILS(read_sample("arrays.npz"), "without data.pkl");
  CHECK_FAILS(read_sample("deflated.pt"), "with compression");
  CHECK_FAILS(read_sample("absent.pt"), "No such file");

  const TempDir folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_FAILS(read_state_dict(folder / "pipe"), "not a regular file");
}

TEST_CASE("what libtorch's pickle_save writes is read") {
  const auto weight = torch::randn({2, 3});
  c10::Dict<std::string, at::Tensor> dict;
  dict.insert("weight", weight);
  const std::vector<char> bytes = torch::pickle_save(dict);
  check_same_tensors(read_from_bytes({bytes.data(), bytes.size()}), {{"weight", weight}});
}

TEST_CASE("a folder gives its usual weights file, else its only one") {
  const TempDir folder;
  const auto first_name = [&] { return read_state_dict(folder.path()).begin()->first; };
  folder.write("config.json", "{}");
  CHECK_FAILS(first_name(), "Its files are: \"config.json\"");
  folder.write("epoch_3.pth", read_bytes(sample("lists.pt")));
  CHECK(first_name() == "0");
  write_safetensors(folder / "a.safetensors", {{"a", torch::ones({1})}});
  CHECK(first_name() == "a");
  write_safetensors(folder / "b.safetensors", {});
  CHECK_FAILS(first_name(), "several weights files");
  folder.write("pytorch_model.bin", read_bytes(sample("model.pt")));
  CHECK(first_name() == "0.weight");
  write_safetensors(folder / "model.safetensors", {{"best", torch::ones({1})}});
  CHECK(first_name() == "best");
}

TEST_CASE("an index is checked against its shards") {
  const TempDir folder;
  write_safetensors(folder / "m-00001-of-00002.safetensors", {{"a", torch::ones({1})}});
  CHECK_FAILS(read_state_dict(folder.path()), "but not their .index.json");
  const auto read = [&](const nlohmann::json& map) {
    folder.write("m.index.json", nlohmann::json{{"weight_map", map}}.dump());
    return read_state_dict(folder.path());
  };
  CHECK(read({{"a", "m-00001-of-00002.safetensors"}}).size() == 1);
  CHECK_FAILS(read({{"b", "m-00001-of-00002.safetensors"}}), "does not hold it");
  CHECK_FAILS(read({{"a", "m-00002-of-00002.safetensors"}}),
              "00002.safetensors\", which is not beside it");
  CHECK_FAILS(read_state_dict(folder.write("refusal", "Entry not found")),
              "It is text that starts \"Entry not found\"");
  CHECK_FAILS(read({{"a", "m.index.json"}}), "that is JSON");
  for (const char* file : {"../w", "/w", "sub\\w", "..", ""}) {
    CHECK_FAILS(read({{"a", file}}), "not a plain file name");
  }
}

TEST_CASE("key picks a part of any file, and device defaults to the current one") {
  CHECK(read_sample("shards", {.key = "3"}).size() == 2);
  CHECK(read_sample("model.safetensors", {.key = "3"}).contains("bias"));
  CHECK_FAILS(read_sample("model.safetensors", {.key = "2"}), "no tensor under \"2\"");
  CHECK(read_sample("data_parallel_cuda.pt").at("module.0.bias").is_cpu());

  const DeviceScope scope("meta");
  const StateDict moved = read_sample("kinds_zip_2.pt");
  CHECK(moved.at("base").is_meta());
  CHECK(moved.at("tied").is_same(moved.at("base")));
  CHECK(read_sample("bare.pt", {.device = at::kCPU}).at("").is_cpu());
}

TEST_CASE("a registered reader is used by content or by name, while its handle lives") {
  const auto expected = torch::tensor({1.0F, 2.5F});
  ReaderHandle handle = register_reader(
      "numbers", {.read = read_numbers,
                  .recognizes = [](std::string_view head) { return head.starts_with("NUMBERS"); }});
  CHECK_SAME(read_from_bytes("NUMBERS 1 2.5").at("all.numbers"), expected);
  CHECK_SAME(read_from_bytes("numbers 1 2.5", {.key = "all", .format = "numbers"}).at("numbers"),
             expected);
  CHECK(read_sample("bare.pt").size() == 1);
  CHECK_FAILS(read_sample("bare.pt", {.format = "number"}), "Did you mean \"numbers\"");
  CHECK_FAILS(register_reader("numbers", {.read = read_numbers}), "already named");
  CHECK_FAILS(register_reader("torch", {.read = read_numbers}), "already named");
  CHECK_FAILS(register_reader("other", {}), "needs a name and a `read`");

  handle.remove();
  CHECK_FAILS(read_from_bytes("NUMBERS 1 2.5"), "is neither");
  handle = register_reader("numbers", {.read = read_numbers});
  CHECK_FAILS(read_from_bytes("NUMBERS 1 2.5"), "is neither");
}

TEST_CASE("a real model's weights are read from its folder", "[hub]") {
  const auto weights =
      read_state_dict(hub_model("FacebookAI/xlm-roberta-base", "model.safetensors"));
  CHECK(weights.at("roberta.embeddings.word_embeddings.weight").sizes() ==
        at::IntArrayRef{250'002, 768});
}

}  // namespace thaw::testing
