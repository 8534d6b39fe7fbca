// What the tests of the tokenizers and of textual inversion share.
#pragma once

#include <thaw/text/tokenizer.h>

#include "support/testing.h"

namespace thaw::testing {

using Ids = std::vector<int64_t>;
using Strings = std::vector<std::string>;

inline std::filesystem::path tiny_folder(const std::string& name) {
  return fixture("models/" + name);
}

inline text::Tokenizer tiny_tokenizer(const std::string& name,
                                      const text::TokenizerOptions& options = {}) {
  return *text::load_tokenizer(tiny_folder(name), options);
}

/// One of those that tests/reference/tiny_tokenizers.py trains.
inline text::Tokenizer tiny_pipeline(const std::string& name,
                                     const text::TokenizerOptions& options = {}) {
  return *text::load_tokenizer(fixture("tokenizers/" + name), options);
}

inline nlohmann::json parse_file(const std::filesystem::path& path) {
  return nlohmann::json::parse(read_bytes(path));
}

/// Loads a tokenizer.json alone.
inline text::Tokenizer load_description(const nlohmann::json& description) {
  const TempDir folder;
  return *text::load_tokenizer(folder.write("tokenizer.json", description.dump()));
}

/// FNV-1a over the values, each taken as one unit.
struct IdDigest {
  template <class Values>
  void add(const Values& values, uint64_t shift = 0) {
    for (const auto each : values) {
      value = (value ^ (std::make_unsigned_t<decltype(each)>(each) + shift)) * 0x100000001B3;
    }
  }

  uint64_t value = 0xCBF29CE484222325;
};

/// Made by the scripts tests/reference/tokenizer_*.py.
inline nlohmann::json expected_ids(const std::string& name) {
  return parse_file(fixture("tokenizer_ids/" + name + ".json"));
}

/// Copies some files of a tiny model into `folder`.
inline void copy_tiny_files(const std::string& name, const Strings& files, const TempDir& folder) {
  for (const std::string& file : files) folder.write(file, read_bytes(tiny_folder(name) / file));
}

inline Ids bare_ids(const text::Tokenizer& tokenizer, std::string_view text) {
  return tokenizer.encode(text, {.add_special_tokens = false}).ids;
}

/// Checks the ids of every reference text.
inline void check_reference_ids(const text::Tokenizer& tokenizer, const std::string& name) {
  const nlohmann::json expected = expected_ids(name);
  for (const auto& single : expected["singles"]) {
    const auto text = single["text"].get<std::string>();
    CAPTURE(name, text);
    CHECK(tokenizer.encode(text).ids == single["ids"].get<Ids>());
  }
}

}  // namespace thaw::testing
