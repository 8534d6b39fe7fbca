// The target for the files of a tokenizer. An input is a whole folder: each file starts with a
// separator and a digit that picks its name, and what precedes the first one is text to encode.
#include <cstdlib>
#include <fstream>

#include <nlohmann/json.hpp>

#include <thaw/core/error.h>
#include <thaw/text/tokenizer.h>

#include "fuzz/targets.h"

namespace thaw::fuzz {
namespace {

constexpr std::string_view file_separator = "\n@@@";
constexpr const char* tokenizer_files[] = {
    "vocab.txt",   "sentencepiece.bpe.model", "tokenizer.json",    "tokenizer_config.json",
    "config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
    "merges.txt"};

struct ScratchFolder {
  ScratchFolder() {
    std::string name = std::filesystem::temp_directory_path() / "thaw-fuzz-XXXXXX";
    require(mkdtemp(name.data()) != nullptr, "a temporary folder can be made");
    path = name;
  }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  std::filesystem::path path;
};

/// Returns the text to encode.
std::string_view unpack_folder(std::string_view bytes, const std::filesystem::path& folder) {
  for (const char* name : tokenizer_files) std::filesystem::remove(folder / name);
  for (size_t start; (start = bytes.rfind(file_separator)) != bytes.npos;) {
    const auto file = bytes.substr(start + file_separator.size());
    bytes = bytes.substr(0, start);
    const size_t digit = file.empty() ? SIZE_MAX : static_cast<size_t>(file[0] - '0');
    if (digit >= std::size(tokenizer_files)) continue;
    std::ofstream(folder / tokenizer_files[digit], std::ios::binary) << file.substr(1);
  }
  return bytes;
}

void check_tokenizer(const text::Tokenizer& tokenizer, std::string_view text) {
  const text::Encoding row = tokenizer.encode(text, {.offsets = true});
  require(row.ids == tokenizer.encode(text).ids, "asking for offsets changes no id");
  for (const int64_t id : row.ids) require(id >= 0 && id < tokenizer.size(), "ids are in range");
  for (const auto [begin, end] : row.offsets) {
    require(begin >= 0 && begin <= end && end <= std::ssize(text), "offsets are within the text");
  }
  text::StreamDecoder stream(tokenizer);
  nlohmann::json pieces = {tokenizer.decode(row.ids)};
  for (const int64_t id : row.ids) pieces.push_back(stream.push(id));
  pieces.dump();  // Throws unless they are UTF-8.
  tokenizer.encode_words({std::string(text), ""});
  require(tokenizer.encode_pair(text, text, {.max_length = 9}).ids.size() <= 9,
          "a pair is never longer than asked");
}

bool run_tokenizer(std::string_view bytes) {
  static const ScratchFolder folder;
  const std::string_view text = unpack_folder(bytes, folder.path);
  try {
    check_tokenizer(*text::load_tokenizer(folder.path), text);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string pack_folder(std::initializer_list<std::pair<int, std::string>> files) {
  std::string bytes = "Hello, playing sch\xC3\xB6n \xE4\xB8\xAD [MASK] <mask> <new> \xFF";
  for (const auto& [digit, content] : files) {
    bytes.append(file_separator).append(std::to_string(digit)).append(content);
  }
  return bytes;
}

/// A model's tokenizer.json with few entries: small inputs run faster, and more of their mutations
/// fall outside the vocabulary.
std::string short_description(const std::string& model) {
  static constexpr size_t size = 12;
  auto json = nlohmann::json::parse(fixture_bytes("models/" + model + "/tokenizer.json"));
  auto& vocabulary = json["model"]["vocab"];
  if (vocabulary.is_array()) {
    vocabulary.get_ref<nlohmann::json::array_t&>().resize(size);
  } else {
    std::erase_if(vocabulary.get_ref<nlohmann::json::object_t&>(),
                  [](const auto& entry) { return entry.second >= size; });
  }
  std::erase_if(json["added_tokens"].get_ref<nlohmann::json::array_t&>(),
                [](const auto& token) { return token.at("id") >= size; });
  return json.dump();
}

/// The stages of a tiny tokenizer, around a model of a few tokens.
std::string short_pipeline(const std::string& name, std::string_view model) {
  auto json = nlohmann::json::parse(fixture_bytes("tokenizers/" + name + "/tokenizer.json"));
  json["model"] = nlohmann::json::parse(model);
  json["added_tokens"] = nlohmann::json::parse(
      R"([{"id":0,"content":"<new>","lstrip":true,"rstrip":true,"normalized":true}])");
  return json.dump();
}

std::vector<std::string> tokenizer_seeds() {
  const std::string ids = R"({"<new>":0,"?":1,"l":2,"o":3,"ll":4,"llo":5,"Ġ":6,"▁":7,"o</w>":8,)"
                          R"("<0xC3>":9,"<0xB6>":10,"Ã":11,"¶":12})";
  const std::string bpe = R"({"type":"BPE","unk_token":"?","fuse_unk":true,"byte_fallback":true,)"
                          R"("ignore_merges":true,"end_of_word_suffix":"</w>",)"
                          R"("continuing_subword_prefix":"","merges":["l l",["ll","o"]],"vocab":)" +
                          ids + "}";
  const std::string unigram = R"({"type":"Unigram","unk_id":1,"byte_fallback":true,"vocab":)"
                              R"([["<new>",0],["?",0],["l",-1],["ll",-2],["▁",-1],["<0x48>",0]]})";
  const std::string other_stages =
      R"({"normalizer":{"type":"Sequence","normalizers":[{"type":"NFKD"},{"type":"StripAccents"},)"
      R"({"type":"Nmt"},{"type":"ByteLevel"}]},"pre_tokenizer":{"type":"Sequence","pretokenizers":)"
      R"([{"type":"Whitespace"},{"type":"Punctuation"},{"type":"FixedLength","length":3},)"
      R"({"type":"Digits"}]},"decoder":{"type":"BPEDecoder","suffix":"o"},)"
      R"("model":{"type":"WordLevel","unk_token":"?","vocab":)" +
      ids + "}}";
  const std::string words = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\nplay\n##ing\n,\n";
  return {
      pack_folder({{0, words},
                   {3, R"({"do_lower_case":false,"model_max_length":16,"padding_side":"left",)"
                       R"("added_tokens_decoder":{"9":{"content":"<new>","single_word":true}}})"},
                   {4, R"({"model_type":"bert","max_position_embeddings":12})"}}),
      pack_folder({{0, words},
                   {5, R"({"unk_token":{"content":"[UNK]"},"additional_special_tokens":["<x>"]})"},
                   {6, R"({"<new>":9})"}}),
      pack_folder({{7, ids},
                   {8, "#version: 0.2\nl l\nll o\n"},
                   {3, R"({"tokenizer_class":"RobertaTokenizer","add_prefix_space":true})"}}),
      pack_folder({{2, short_pipeline("llama3", bpe)}}),
      pack_folder({{2, short_pipeline("roberta", bpe)}}),
      pack_folder({{2, short_pipeline("clip", bpe)}, {4, R"({"model_type":"clip"})"}}),
      pack_folder({{2, short_pipeline("llama", bpe)}}),
      pack_folder({{2, short_pipeline("mistral", bpe)}}),
      pack_folder({{2, short_pipeline("t5", unigram)}}),
      pack_folder({{2, short_pipeline("deberta", unigram)}}),
      pack_folder({{2, other_stages}}),
      pack_folder({{2, short_description("tiny-bert")}}),
      pack_folder({{2, short_description("tiny-xlm-roberta")}}),
      pack_folder({{1, fixture_bytes("models/tiny-xlm-roberta/sentencepiece.bpe.model")},
                   {3, fixture_bytes("models/tiny-xlm-roberta/tokenizer_config.json")}})};
}

}  // namespace

const Target tokenizer{run_tokenizer, tokenizer_seeds};

}  // namespace thaw::fuzz
