// A folder's stages: those that its class builds, or else those of its tokenizer.json.
#include <algorithm>

#include <utf8proc.h>

#include "text/tokenizer/classes.h"
#include "text/tokenizer/models/bpe.h"
#include "text/tokenizer/models/sentence_piece.h"
#include "text/tokenizer/models/word_piece.h"

namespace thaw::detail::tokenizing {
namespace {

using ClassStages = TokenizerClass::Stages;

constexpr auto clip_suffix = "</w>";

std::shared_ptr<const Pipeline> make_pipeline(std::shared_ptr<const TokenModel> model, Json stages,
                                              std::string source, Dialect dialect) {
  return std::make_shared<Pipeline>(std::move(model),
                                    JsonValue::made(std::move(stages), std::move(source)), dialect);
}

Json sequence_of(const std::string& key, const std::vector<Json>& stages) {
  return {{"type", "Sequence"}, {key, stages}};
}

/// Lowercased text could never use such tokens. An uncased vocabulary has a few at most: its
/// special ones, which are in brackets, and any that were put in its unused places.
bool has_capitals(const std::vector<std::string>& tokens) {
  size_t capitalised = 0;
  size_t lower = 0;
  for (const std::string& token : tokens) {
    size_t at = token.starts_with("##") ? 2 : 0;
    if (at == token.size()) continue;
    const auto first = static_cast<utf8proc_int32_t>(next_character(token, at));
    capitalised += utf8proc_tolower(first) != first ? 1 : 0;
    lower += utf8proc_toupper(first) != first ? 1 : 0;
  }
  return capitalised * 25 > lower;
}

LoadedPipeline build_bert(const TokenizerFolder& folder, bool is_named,
                          std::optional<bool> lowercase) {
  if (const JsonValue basic = folder.config["do_basic_tokenize"]; basic.flag() == false) {
    basic.refuse("true");
  }
  auto tokens = folder.description ? read_token_ids(folder.description["model"]["vocab"])
                                   : WordPiece::read_list(folder.word_list);
  // A class has its own defaults for what its settings leave out. With no settings at all, the
  // other files know better.
  const bool has_defaults = is_named && folder.config;
  const auto setting = [&](const std::string& in_config, const std::string& in_description) {
    const std::optional<bool> value = folder.config[in_config].flag();
    return value || has_defaults ? value : folder.description["normalizer"][in_description].flag();
  };
  if (!lowercase) lowercase = setting("do_lower_case", "lowercase");
  if (!lowercase) lowercase = has_defaults || !has_capitals(tokens);
  const std::optional<bool> strips = setting("strip_accents", "strip_accents");
  const Json strip_accents = strips ? Json(*strips) : Json();
  const bool chinese = setting("tokenize_chinese_chars", "handle_chinese_chars").value_or(true);
  const Json stages = {{"normalizer",
                        {{"type", "BertNormalizer"},
                         {"clean_text", true},
                         {"handle_chinese_chars", chinese},
                         {"strip_accents", strip_accents},
                         {"lowercase", *lowercase}}},
                       {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
                       {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}}};
  return {.pipeline =
              make_pipeline(std::make_shared<WordPiece>(std::move(tokens), WordPiece::Settings()),
                            stages, "BERT's stages", Dialect::plain),
          .config = {{"do_lower_case", *lowercase},
                     {"strip_accents", strip_accents},
                     {"tokenize_chinese_chars", chinese}}};
}

/// Null unless tokenizer.json has a character map.
JsonValue described_map(const TokenizerFolder& folder) {
  for (const JsonValue& stage : flatten_stages(folder.description["normalizer"], "normalizers")) {
    if (stage["type"].text() == "Precompiled") return stage["precompiled_charsmap"];
  }
  return {};
}

/// Where the two files disagree, transformers believes tokenizer.json.
ModelFile read_xlm_roberta_model(const TokenizerFolder& folder) {
  if (!folder.description) return SentencePiece::read_file(folder.sentencepiece_model);
  const JsonValue encoded = described_map(folder);
  auto map = from_base64(encoded.text().value_or(""));
  if (!map) encoded.refuse("base64");
  ModelFile described =
      SentencePiece::read_described(folder.description["model"]["vocab"], *std::move(map));
  if (folder.sentencepiece_model.empty()) return described;
  ModelFile own = SentencePiece::read_file(folder.sentencepiece_model);
  const auto text = &ModelPiece::text;
  return std::ranges::equal(own.pieces, described.pieces, {}, text, text) ? own : described;
}

LoadedPipeline build_xlm_roberta(const TokenizerFolder& folder) {
  if (const JsonValue space = folder.config["add_prefix_space"]; space.flag() == false) {
    space.refuse("true");
  }
  ModelFile file = read_xlm_roberta_model(folder);
  const Json metaspace = {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", "always"}, {"split", true}};
  Json stages = {
      {"pre_tokenizer", sequence_of("pretokenizers", {{{"type", "WhitespaceSplit"}}, metaspace})},
      {"decoder", metaspace}};
  if (!file.character_map.empty()) {
    stages["normalizer"] = {{"type", "Precompiled"},
                            {"precompiled_charsmap", to_base64(file.character_map)}};
  }
  const std::string source =
      folder.description ? folder.description.place() : concat(folder.sentencepiece_model);
  return {.pipeline = make_pipeline(std::make_shared<SentencePiece>(std::move(file), source),
                                    stages, source, Dialect::sentencepiece)};
}

Json byte_level_stage(bool add_prefix_space) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", add_prefix_space},
          {"trim_offsets", true},
          {"use_regex", true}};
}

/// `tokens` are those of vocab.json, which counts only where there is no tokenizer.json.
std::shared_ptr<const TokenModel> read_byte_pairs(const TokenizerFolder& folder,
                                                  std::vector<std::string> tokens,
                                                  const BytePairs::Settings& settings) {
  if (folder.description) return BytePairs::read(folder.description["model"]);
  if (std::ranges::count(tokens, "Ġ") == 0) {
    fail(load_tokenizer_caller, folder.token_ids, " has no \"Ġ\", so it is not a vocabulary of ",
         "byte-level BPE, or was saved in another encoding than UTF-8.");
  }
  return BytePairs::read(std::move(tokens), folder.merges, settings);
}

LoadedPipeline build_byte_level(const TokenizerFolder& folder, std::vector<std::string> tokens) {
  const bool adds_space = folder.config["add_prefix_space"].flag().value_or(
      folder.description["pre_tokenizer"]["add_prefix_space"].flag().value_or(false));
  const Json stages = {{"pre_tokenizer", byte_level_stage(adds_space)},
                       {"decoder", byte_level_stage(true)}};
  return {.pipeline = make_pipeline(read_byte_pairs(folder, std::move(tokens), {}), stages,
                                    "GPT-2's stages", Dialect::plain)};
}

LoadedPipeline build_clip(const TokenizerFolder& folder, std::vector<std::string> tokens) {
  constexpr auto words = R"(<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|)"
                         R"([\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+)";
  const Json merge_spaces = {
      {"type", "Replace"}, {"pattern", {{"Regex", R"(\s+)"}}}, {"content", " "}};
  const Json split = {{"type", "Split"},
                      {"pattern", {{"Regex", words}}},
                      {"behavior", "Removed"},
                      {"invert", true}};
  const Json stages = {
      {"normalizer",
       sequence_of("normalizers", {{{"type", "NFC"}}, merge_spaces, {{"type", "Lowercase"}}})},
      {"pre_tokenizer", sequence_of("pretokenizers", {split, byte_level_stage(false)})},
      {"decoder", byte_level_stage(true)}};
  const BytePairs::Settings settings{.unk_token = "<|endoftext|>", .suffix = clip_suffix};
  return {.pipeline = make_pipeline(read_byte_pairs(folder, std::move(tokens), settings), stages,
                                    "CLIP's stages", Dialect::clip)};
}

/// Whether tokenizer.json splits as XLM-RoBERTa does, whatever the folder calls it.
bool describes_xlm_roberta(const TokenizerFolder& folder) {
  auto stages = flatten_stages(folder.description["pre_tokenizer"], "pretokenizers");
  if (stages.size() == 2 && stages[0]["type"].text() == "WhitespaceSplit") {
    stages.erase(stages.begin());
  }
  if (stages.size() != 1 || stages[0]["type"].text() != "Metaspace") return false;
  const MetaspaceSettings metaspace(stages[0]);
  return metaspace.mark == "▁" && metaspace.prepend == MetaspaceSettings::Prepend::always &&
         stages[0]["split"].flag() != false && described_map(folder) &&
         SentencePiece::is_described_by(folder.description["model"]);
}

LoadedPipeline load_as_written(const TokenizerFolder& folder, std::optional<bool> lowercase) {
  JsonValue stages = folder.description;
  if (lowercase) {
    Json changed = stages.json();
    changed["normalizer"]["lowercase"] = *lowercase;
    stages = JsonValue::made(std::move(changed), stages.place());
  }
  if (!describes_xlm_roberta(folder)) {
    return {std::make_shared<Pipeline>(read_token_model(stages["model"]), stages, Dialect::plain)};
  }
  auto model = std::make_shared<SentencePiece>(
      SentencePiece::read_described(stages["model"]["vocab"], ""), stages.place());
  return {std::make_shared<Pipeline>(std::move(model), stages, Dialect::sentencepiece)};
}

bool is_byte_level(const Json& stage) {
  return stage.contains("type") && stage.at("type") == "ByteLevel";
}

std::shared_ptr<const Pipeline> with_prefix_space(const Pipeline& pipeline) {
  Json stages = pipeline.stages();
  // After another pre-tokenizer, ByteLevel would add a space to each of its parts.
  if (is_byte_level(stages["pre_tokenizer"])) {
    stages["pre_tokenizer"]["add_prefix_space"] = true;
  } else {
    std::vector<Json> steps = {{{"type", "Prepend"}, {"prepend", " "}}};
    if (!stages["normalizer"].is_null()) steps.push_back(stages["normalizer"]);
    stages["normalizer"] = sequence_of("normalizers", steps);
  }
  return make_pipeline(pipeline.shared_model(), stages, "the stages with add_prefix_space",
                       Dialect::plain);
}

/// Whether the vocabulary's files are of the kind that these stages take.
bool suits(const TokenizerFolder& folder, ClassStages stages) {
  if (!folder.description) {
    return !(stages == ClassStages::bert          ? folder.word_list
             : stages == ClassStages::xlm_roberta ? folder.sentencepiece_model
                                                  : folder.token_ids)
                .empty();
  }
  const JsonValue model = folder.description["model"];
  const JsonValue split = folder.description["pre_tokenizer"];
  switch (stages) {
    case ClassStages::bert:
      return model_type_of(model) == "WordPiece" &&
             model["continuing_subword_prefix"].text().value_or("##") == "##";
    case ClassStages::xlm_roberta:
      return SentencePiece::is_described_by(model);
    case ClassStages::clip:
      return model_type_of(model) == "BPE" && model["end_of_word_suffix"].text() == clip_suffix;
    default:
      // Many newer models borrow the name of GPT-2's class for other stages.
      return model_type_of(model) == "BPE" && model["ignore_merges"].flag() != true &&
             !folder.description["normalizer"] && split["type"].text() == "ByteLevel" &&
             split["use_regex"].flag() != false;
  }
}

/// For a folder with neither a tokenizer.json nor the name of a class that suits its files.
const TokenizerClass& class_by_files(const TokenizerFolder& folder,
                                     const std::vector<std::string>& byte_pair_tokens) {
  if (!folder.word_list.empty()) return class_with(ClassStages::bert);
  if (!folder.sentencepiece_model.empty()) return class_with(ClassStages::xlm_roberta);
  const bool is_clip = std::ranges::count(byte_pair_tokens, concat("Ġ", clip_suffix)) > 0;
  return class_with(is_clip ? ClassStages::clip : ClassStages::byte_level);
}

}  // namespace

LoadedPipeline load_pipeline(const TokenizerFolder& folder, const text::TokenizerOptions& options) {
  const std::optional<bool> lowercase = options.lowercase;
  const TokenizerClass* named = named_class(folder);
  if (named != nullptr && !suits(folder, named->stages)) named = nullptr;
  std::vector<std::string> tokens;
  if (!folder.description && !folder.token_ids.empty()) {
    tokens = read_token_ids(JsonValue::read(folder.token_ids));
  }
  const TokenizerClass* chosen =
      named != nullptr || folder.description ? named : &class_by_files(folder, tokens);
  if (lowercase &&
      (chosen != nullptr ? chosen->stages != ClassStages::bert
                         : folder.description["normalizer"]["type"].text() != "BertNormalizer")) {
    fail(load_tokenizer_caller, "the option lowercase is for WordPiece with BERT's normalizer, ",
         "which this tokenizer does not have.");
  }

  LoadedPipeline loaded;
  if (chosen == nullptr) {
    loaded = load_as_written(folder, lowercase);
  } else if (chosen->stages == ClassStages::bert) {
    loaded = build_bert(folder, named != nullptr, lowercase);
  } else if (chosen->stages == ClassStages::xlm_roberta) {
    loaded = build_xlm_roberta(folder);
  } else if (chosen->stages == ClassStages::byte_level) {
    loaded = build_byte_level(folder, std::move(tokens));
  } else {
    loaded = build_clip(folder, std::move(tokens));
  }
  if (options.add_prefix_space && loaded.pipeline->needs_word_start()) {
    loaded.pipeline = with_prefix_space(*loaded.pipeline);
  }
  // transformers believes this entry rather than tokenizer.json.
  if (const Json& split = loaded.pipeline->stages().at("pre_tokenizer"); is_byte_level(split)) {
    loaded.config["add_prefix_space"] = split.value("add_prefix_space", Json()) != false;
  }
  loaded.built_by = chosen;
  loaded.config["tokenizer_class"] =
      chosen != nullptr ? chosen->names.front() : generic_tokenizer_class;
  return loaded;
}

}  // namespace thaw::detail::tokenizing
