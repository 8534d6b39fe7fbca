#include "text/tokenizer/folder.h"

#include <algorithm>

#include "core/files.h"
#include "text/tokenizer/models/bpe.h"
#include "text/tokenizer/models/sentence_piece.h"
#include "text/tokenizer/models/word_piece.h"

namespace thaw::detail::tokenizing {

namespace fs = std::filesystem;

std::string prefixed_name(std::string_view caller, std::string_view prefix, std::string_view name) {
  if (prefix.find_first_of(std::string_view("/\\\0", 3)) != std::string_view::npos) {
    fail(caller, "the prefix ", quote(prefix), " must be part of a file name, without a slash.");
  }
  return concat(prefix, prefix.empty() ? "" : "-", name);
}

TokenizerFolder::TokenizerFolder(const fs::path& path, std::string_view prefix) {
  const auto name_of = [&](std::string_view name) {
    return prefixed_name(load_tokenizer_caller, prefix, name);
  };
  const std::vector<std::string> main_names = {
      name_of(tokenizer_json_name), name_of(WordPiece::file_name),
      name_of(SentencePiece::file_name), name_of(BytePairs::vocabulary_name),
      name_of(BytePairs::merges_name)};
  std::error_code error;
  if (!fs::exists(path, error)) {
    fail(load_tokenizer_caller, path, " does not exist. It must be a model's folder on this ",
         "machine; `hf download` fetches one.");
  }
  fs::path folder = path;
  if (!fs::is_directory(path, error)) {
    // A file under its usual name stands for its folder, whose settings it needs.
    if (std::ranges::find(main_names, path.filename().string()) == main_names.end()) {
      if (path.extension() == ".json") {
        description = JsonValue::read(path);
      } else {
        (path.extension() == ".model" ? sentencepiece_model : word_list) = path;
      }
      return;
    }
    folder = path.parent_path();
  }

  // A dangling link counts as a file, so that it is reported rather than passed over.
  const auto existing = [&](const std::string& name) {
    return is_listed(folder / name) ? folder / name : fs::path();
  };
  description = JsonValue::read(existing(main_names[0]));
  word_list = existing(main_names[1]);
  sentencepiece_model = existing(main_names[2]);
  merges = existing(main_names[4]);
  if (!merges.empty()) token_ids = existing(main_names[3]);
  if (!description && word_list.empty() && sentencepiece_model.empty() && token_ids.empty()) {
    if (!merges.empty() || !existing(main_names[3]).empty()) {
      fail(load_tokenizer_caller, path, " has only one of ", quote(main_names[3]), " and ",
           quote(main_names[4]), ", and BPE needs both.");
    }
    for (const char* name : {"tokenizer.model", "spiece.model", "spm.model"}) {
      if (existing(name_of(name)).empty()) continue;
      fail(load_tokenizer_caller, path, " has its tokenizer only as ", quote(name_of(name)),
           ", which is not supported. ", convert_advice);
    }
    fail(load_tokenizer_caller, path, " holds no tokenizer: it has none of ",
         quote_list(main_names), ".");
  }
  chat_template = existing(name_of("chat_template.jinja"));
  config = JsonValue::read(existing(name_of(tokenizer_config_name)));
  model_config = JsonValue::read(existing("config.json"));
  special_tokens = JsonValue::read(existing(name_of("special_tokens_map.json")));
  added_tokens = JsonValue::read(existing(name_of("added_tokens.json")));
}

}  // namespace thaw::detail::tokenizing
