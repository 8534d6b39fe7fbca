#include "text/tokenizer/sentence_piece.h"

#include <algorithm>
#include <cmath>

#include <sentencepiece_processor.h>

#include <thaw/text/tokenizer.h>

#include "core/messages.h"
#include "text/tokenizer/model_proto.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail {
namespace {

constexpr std::string_view space_mark = "▁";

/// Long text goes to SentencePiece in parts that end at the first space after this many bytes. It
/// sums scores in float32, and needs about a hundred bytes of memory for each byte of a part.
constexpr size_t part_bytes = 4096;

/// How much lower than the rarest piece SentencePiece scores an unknown character.
constexpr double unknown_penalty = 10;

std::vector<std::string> fairseq_tokens(const sentencepiece::SentencePieceProcessor& processor) {
  std::vector<std::string> tokens = {"<s>", "<pad>", "</s>", "<unk>"};
  for (int id = 3; id < processor.GetPieceSize(); ++id) tokens.push_back(processor.IdToPiece(id));
  if (processor.IsUnknown(processor.PieceToId("<mask>"))) tokens.emplace_back("<mask>");
  return tokens;
}

/// Does for a model without a character map what the usual map does.
std::string with_plain_spaces(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const char32_t character = next_character(text, at);
    append_character(result, is_white_space(character) ? U' ' : character);
  }
  return result;
}

std::string with_spaces_merged(std::string_view text, std::string_view merged) {
  std::string result;
  for (size_t run = text.find("  "); run != text.npos; run = text.find("  ")) {
    result.append(text.substr(0, run)).append(merged);
    text.remove_prefix(std::min(text.find_first_not_of(' ', run), text.size()));
  }
  return result.append(text);
}

}  // namespace

KeptSpaces::KeptSpaces(std::vector<NormalizerStep> steps, Json description)
    : steps_(std::move(steps)), description_(std::move(description)) {
  for (const auto& [kind, map] : steps_) {
    if (kind != NormalizerStep::Kind::map_characters || map.empty()) continue;
    mapper_ = std::make_unique<sentencepiece::SentencePieceProcessor>();
    const std::string model = write_model_proto(
        {{.text = "<unk>", .kind = ModelPiece::Kind::unknown}, {.text = "a"}}, map, Spaces::kept);
    if (const auto status = mapper_->LoadFromSerializedProto(model); !status.ok()) {
      fail("text::load_tokenizer", "SentencePiece refuses the map: ", quote(status.message()), ".");
    }
  }
}

KeptSpaces::~KeptSpaces() = default;

std::string KeptSpaces::normalize(std::string_view text) const {
  std::string result(text);
  for (const auto& [kind, argument] : steps_) {
    switch (kind) {
      using enum NormalizerStep::Kind;
      case map_characters:
        if (mapper_) result = repair_utf8(mapper_->Normalize(result));
        break;
      case strip_left:
        result = std::string(without_leading_space(result));
        break;
      case strip_right:
        result.resize(without_trailing_space(result).size());
        break;
      case merge_spaces:
        result = with_spaces_merged(result, argument);
    }
  }
  return result;
}

std::shared_ptr<SentencePiece> SentencePiece::load(std::string_view caller, std::string_view source,
                                                   std::string_view bytes) {
  std::optional<ModelSettings> settings = read_model_settings(bytes);
  if (!settings) fail(caller, source, " is not a SentencePiece model, or is cut off or damaged.");
  if (!settings->is_unigram || settings->byte_fallback) {
    fail(caller, source, settings->is_unigram ? " uses byte_fallback" : " is not a unigram model",
         ", so it is not XLM-RoBERTa's kind of SentencePiece model.");
  }
  auto processor = std::make_unique<sentencepiece::SentencePieceProcessor>();
  if (const auto status = processor->LoadFromSerializedProto(bytes); !status.ok()) {
    fail(caller, "SentencePiece refuses ", source, ": ", quote(status.message()), ".");
  }
  if (processor->GetPieceSize() < 3 || !processor->IsUnknown(0) || !processor->IsControl(1) ||
      !processor->IsControl(2) || !processor->IsUnknown(processor->PieceToId("<pad>"))) {
    fail(caller, source, " does not number its pieces as XLM-RoBERTa's model does: <unk>, <s> and ",
         "</s> first, and no <pad>.");
  }
  for (int id = 0; id < processor->GetPieceSize(); ++id) {
    if (!is_utf8(processor->IdToPiece(id)) || !std::isfinite(processor->GetScore(id))) {
      fail(caller, source, " is damaged: piece ", id, " is not UTF-8 or has no finite score.");
    }
  }
  return std::make_shared<SentencePiece>(std::move(processor), std::move(settings->character_map));
}

SentencePiece::SentencePiece(std::unique_ptr<sentencepiece::SentencePieceProcessor> processor,
                             std::string character_map)
    : Segmenter(fairseq_tokens(*processor)),
      processor_(std::move(processor)),
      character_map_(std::move(character_map)) {
  for (int id = 0; id < processor_->GetPieceSize(); ++id) {
    unknown_score_ = std::min(unknown_score_, processor_->GetScore(id) - unknown_penalty);
  }
}

SentencePiece::~SentencePiece() = default;

std::string SentencePiece::normalize(std::string_view text) const {
  if (kept_spaces_) return kept_spaces_->normalize(text);
  std::string normalized =
      replace_all(character_map_.empty() ? with_plain_spaces(text) : processor_->Normalize(text),
                  space_mark, " ");
  if (normalized.starts_with(' ')) normalized.erase(0, 1);
  // The replacements come from the model's file.
  return is_utf8(normalized) ? normalized : repair_utf8(normalized);
}

void SentencePiece::split(std::string_view text, int64_t unk_id, const text::Sampling* sampling,
                          std::vector<int64_t>& ids) const {
  if (kept_spaces_) return split_normalized(normalize(text), unk_id, sampling, ids);
  if (character_map_.empty()) return split_words(with_plain_spaces(text), unk_id, sampling, ids);
  split_words(text, unk_id, sampling, ids);
}

// Metaspace starts a word at each space, and at the start. One with nothing after it is a piece.
void SentencePiece::split_normalized(std::string_view text, int64_t unk_id,
                                     const text::Sampling* sampling,
                                     std::vector<int64_t>& ids) const {
  if (!kept_spaces_) return split(text, unk_id, sampling, ids);
  std::string spaced = replace_all(text, space_mark, " ");
  if (!spaced.empty() && spaced.front() != ' ') spaced.insert(0, " ");
  for (std::string_view rest = spaced; !rest.empty();) {
    const size_t lone = std::min(rest.find("  "), rest.size() - (rest.back() == ' ' ? 1 : 0));
    split_words(rest.substr(0, lone), unk_id, sampling, ids);
    if (lone < rest.size()) ids.push_back(find(space_mark).value_or(unk_id));
    rest.remove_prefix(std::min(lone + 1, rest.size()));
  }
}

void SentencePiece::split_words(std::string_view text, int64_t unk_id,
                                const text::Sampling* sampling, std::vector<int64_t>& ids) const {
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(' ', part_bytes));
    text.remove_prefix(part.size());
    const std::vector<int> pieces =
        sampling == nullptr ? best_split(part)
        : sampling->nbest
            ? sample_best_splits(part, sampling->alpha, static_cast<int>(*sampling->nbest))
            : sample_all_splits(part, sampling->alpha);
    for (const int piece : pieces) ids.push_back(piece == 0 ? unk_id : piece + 1);
  }
}

std::vector<int> SentencePiece::best_split(std::string_view text) const {
  std::vector<int> pieces;
  if (const auto status = processor_->Encode(text, &pieces); !status.ok()) {
    fail("text::Tokenizer::encode", "SentencePiece failed: ", status.message());
  }
  return pieces;
}

std::string SentencePiece::join(const std::vector<std::string_view>& tokens) const {
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) {
    text += replace_all(tokens[i], space_mark, i == 0 ? "" : " ");
  }
  return text;
}

SegmenterFiles SentencePiece::files(const std::string& /*unk_token*/) const {
  Json vocabulary = Json::array();
  for (int id = 0; id < size(); ++id) {
    const bool is_piece = id > unknown_id && id <= processor_->GetPieceSize();
    vocabulary.push_back(Json::array({tokens()[id], is_piece ? processor_->GetScore(id - 1) : 0}));
  }
  const Json metaspace = {{"type", "Metaspace"},
                          {"replacement", space_mark},
                          {"prepend_scheme", "always"},
                          {"split", true}};
  Json normalizer;
  if (!character_map_.empty()) {
    normalizer = {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(character_map_)}};
  }
  SegmenterFiles files{
      .config = {{"tokenizer_class", "XLMRobertaTokenizer"}},
      .description = {{"normalizer", std::move(normalizer)},
                      {"pre_tokenizer",
                       {{"type", "Sequence"},
                        {"pretokenizers",
                         Json::array({Json{{"type", "WhitespaceSplit"}}, metaspace})}}},
                      {"decoder", metaspace},
                      {"model",
                       {{"type", "Unigram"},
                        {"unk_id", unknown_id},
                        {"byte_fallback", false},
                        {"vocab", std::move(vocabulary)}}}},
      .native_name = std::string(file_name),
      .native_bytes = processor_->serialized_model_proto(),
  };
  if (kept_spaces_) {
    files.config["tokenizer_class"] = generic_tokenizer_class;
    files.description.update(kept_spaces_->description());
  }
  return files;
}

}  // namespace thaw::detail
