// The files come from tests/reference/weights_files.py, or are spelt out opcode by opcode.
#include <random>

#include <thaw/core/error.h>

#include "formats/samples.h"

namespace thaw::testing {
namespace {

using namespace std::string_literals;

/// The legacy form around the opcodes of an object, with the storage "0" of the floats 0 to 5.
std::string legacy_file(const std::string& object) {
  const auto pickle = [](const std::string& opcodes) { return "\x80\x02" + opcodes + "."; };
  const std::string storage = "(U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\6NtQq\1"s + "0";
  const float values[] = {0, 1, 2, 3, 4, 5};
  return pickle("\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19") + pickle("M\xE9\x03") +
         pickle("}") + pickle(storage + object) + pickle("]U\0010a") + "\6\0\0\0\0\0\0\0"s +
         std::string(reinterpret_cast<const char*>(values), sizeof values);
}

std::string pickled_numbers(const std::vector<int64_t>& numbers) {
  std::string opcodes;
  for (const int64_t number : numbers) opcodes += "I" + std::to_string(number) + "\n";
  return opcodes;
}

/// A view of legacy_file's storage.
std::string pickled_view(int64_t offset, const std::vector<int64_t>& shape,
                         const std::vector<int64_t>& strides) {
  return "ctorch._utils\n_rebuild_tensor\n(h\1" + pickled_numbers({offset}) + "(" +
         pickled_numbers(shape) + "t(" + pickled_numbers(strides) + "ttR";
}

StateDict read_pickled(const std::string& object) { return read_from_bytes(legacy_file(object)); }

std::string repeated(const std::string& text, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += text;
  return result;
}

}  // namespace

TEST_CASE("every kind of tensor is read from both forms and every protocol") {
  const std::string form = GENERATE("zip", "legacy");
  const int protocol = GENERATE(2, 3, 4, 5);
  CAPTURE(form, protocol);
  const StateDict read = read_sample("kinds_" + form + "_" + std::to_string(protocol) + ".pt");
  check_same_tensors(read, read_sample("kinds.safetensors"));
  CHECK(read.begin()->first == "base");
  CHECK(read.at("tied").data_ptr() == read.at("base").data_ptr());
  CHECK(read.at("window").is_alias_of(read.at("base")));
  CHECK(read.at("channels_last").is_contiguous(torch::MemoryFormat::ChannelsLast));
  CHECK_FALSE(read.at("parameter").requires_grad());
}

TEST_CASE("dtypes without a storage class are read") {
  const StateDict read = read_sample("newer.pt");
  check_same_tensors(read, read_sample("newer.safetensors"));
  for (const auto& [_, tensor] : read)
    CHECK_SAME(tensor.to(at::kFloat), torch::arange(6.0).view({2, 3}));
}

TEST_CASE("a state_dict is read alone, in ZIP64, in shards or from a training checkpoint") {
  const std::string name = GENERATE("model.pt", "zip64.pt", "shards", "torch_shards",
                                    "checkpoint.pt", "checkpoint_legacy.pt");
  CAPTURE(name);
  const LogCapture log;
  check_same_tensors(read_sample(name), read_sample("model.safetensors"));
  CHECK(log.lines.empty());
}

TEST_CASE("a checkpoint's numbers and strings are metadata, and key picks any part of it") {
  const std::string name = GENERATE("checkpoint.pt", "checkpoint_legacy.pt");
  const auto metadata = read_sample(name).metadata();
  CHECK(metadata.at("epoch") == "3");
  CHECK(metadata.at("loss") == "0.25");
  CHECK(metadata.at("seed") == "-1099511627776");
  CHECK(metadata.at("done") == "False");
  CHECK(metadata.at("run.name") == "sch\u00f6n");
  CHECK(metadata.at("optimizer.param_groups.0.lr") == "0.001");
  check_same_tensors(read_sample(name, {.key = "optimizer.state.0"}),
                     read_sample("moments.safetensors"));
  CHECK_FAILS(read_sample(name, {.key = "optimiser"}), "Did you mean \"optimizer\"");
  CHECK_SAME(read_sample(name, {.key = "sparse"}).at("").to_dense(), torch::eye(2));
}

TEST_CASE("bare tensors, lists and a ParameterDict are named by their place") {
  const auto rows = torch::arange(6.0).view({2, 3});
  const std::string ending = GENERATE(".pt", "_legacy.pt");
  check_same_tensors(read_sample("bare" + ending), {{"", rows}});
  check_same_tensors(read_sample("lists.pt"),
                     {{"0", rows}, {"1.0", rows + 1}, {"1.1.7", rows + 2}});
  const StateDict embedding = read_sample("parameter_dict" + ending);
  check_same_tensors(embedding, {{"string_to_param.*", rows}});
  CHECK(embedding.metadata().at("name") == "cat");
}

TEST_CASE("an OrderedDict as Python 2 pickled it is read") {
  const std::string pair = "](U\1w" + pickled_view(1, {2}, {3}) + "e";
  check_same_tensors(read_pickled("ccollections\nOrderedDict\n]" + pair + "a\x85R"),
                     {{"w", torch::tensor({1.0F, 4.0F})}});
}

TEST_CASE("code in a pickle is named and never run") {
  CHECK_FAILS(read_sample("code.pt"), ".exec\", and thaw runs no code");
  const LogCapture log;
  CHECK(read_sample("code_beside_tensor.pt").names() == std::vector<std::string>{"rows"});
  CHECK_THAT(log.lines.at(0), ContainsSubstring("not read: \"extra\""));
  CHECK_FALSE(std::filesystem::exists("thaw_ran_a_pickle"));
}

TEST_CASE("every view is checked against its storage") {
  CHECK(read_pickled(pickled_view(0, {2, 3}, {3, 1})).at("").sum().item<float>() == 15);
  CHECK_FAILS(read_pickled(pickled_view(1, {2, 3}, {3, 1})), "beyond its storage of 6");
  CHECK_FAILS(read_pickled(pickled_view(6, {}, {})), "beyond its storage");
  CHECK_FAILS(read_pickled(pickled_view(0, {5}, {INT64_MAX / 2 + 1})), "beyond its storage");
  CHECK_FAILS(read_pickled(pickled_view(5, {2}, {-1})), "lacks a valid");
  CHECK_FAILS(read_pickled(pickled_view(-1, {2}, {1})), "lacks a valid");
  CHECK_FAILS(read_pickled(pickled_view(0, {2, 3}, {1})), "lacks a valid");
  CHECK_FAILS(read_pickled(pickled_view(0, {1L << 40, 1L << 40}, {0, 0})), "overflows");
  CHECK_FAILS(read_pickled(pickled_view(0, {1L << 40}, {0})), "limit is 268,435,456");
  const std::vector<int64_t> ones(65, 1);
  CHECK_FAILS(read_pickled(pickled_view(0, ones, ones)), "65 dimensions");
  CHECK(read_pickled(pickled_view(2, {1}, {INT64_MAX})).at("").clone().item<float>() == 2);
}

TEST_CASE("a pickle that is broken, too deep or too large is refused") {
  CHECK_FAILS(read_pickled("0"), "empty stack");
  CHECK_FAILS(read_pickled("t"), "no mark");
  CHECK_FAILS(read_pickled("h\x09"), "reference to nothing");
  CHECK_FAILS(read_pickled("}(Nu"), "key without a value");
  CHECK_FAILS(read_pickled("NNa"), "takes none");
  CHECK_FAILS(read_pickled("\xFF"), "unknown opcode 255");
  CHECK_FAILS(read_pickled("\x80\x06"), "protocol 6");
  CHECK_FAILS(read_pickled("\x8E\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F"), "cut off");
  CHECK_FAILS(read_pickled("]" + repeated("\x85", 100'000)), "more than 64 levels");
  CHECK_FAILS(read_pickled("]2a]q\2h\2a"), "contains itself");
  CHECK_FAILS(read_pickled("]" + repeated("2\x86", 60)), "repeats its values");
  CHECK_FAILS(read_pickled("N" + repeated("20", 5'000'000)), "10,000,000 steps");
  const std::string view = pickled_view(0, {}, {});
  CHECK_FAILS(read_pickled("}(U\3a.b" + view + "U\1a}U\1b" + view + "su"), "two tensors named");
}

TEST_CASE("a file that is cut off anywhere says so") {
  const std::string name = GENERATE("model.pt", "kinds_legacy_4.pt", "model.safetensors");
  const std::string bytes = read_bytes(sample(name));
  for (size_t size = 1; size < bytes.size();
       size += size < 30 || size + 30 > bytes.size() ? 1 : 23) {
    CAPTURE(name, size);
    CHECK_FAILS(read_from_bytes(bytes.substr(0, size)), "is cut off");
  }
}

TEST_CASE("a file with changed bytes gives an Error or tensors that can be read") {
  const std::string bytes = read_bytes(
      sample(GENERATE("kinds_zip_2.pt", "zip64.pt", "checkpoint_legacy.pt", "kinds.safetensors")));
  const LogCapture quiet;
  std::mt19937 random(11);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    std::string changed = bytes;
    for (int i = 0; i <= round % 3; ++i)
      changed[random() % bytes.size()] = static_cast<char>(random());
    try {
      for (const auto& [_, tensor] : read_from_bytes(changed)) tensor.clone();
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 30);
  CHECK(refused < 300);
}

}  // namespace thaw::testing
