#include "text/tokenizer/models/sentence_piece.h"

#include <algorithm>
#include <cmath>

#include <sentencepiece_processor.h>

namespace thaw::detail::tokenizing {
namespace {

using PieceKind = ModelPiece::Kind;

constexpr int64_t fairseq_unk_id = 3;

std::vector<ModelPiece> fairseq_start() {
  return {{"<s>", 0, PieceKind::control},
          {"<pad>", 0, PieceKind::control},
          {"</s>", 0, PieceKind::control},
          {"<unk>", 0, PieceKind::unknown}};
}

}  // namespace

bool SentencePiece::is_described_by(const JsonValue& model) {
  const JsonValue vocabulary = model["vocab"];
  if (model_type_of(model) != "Unigram" || model["byte_fallback"].flag() == true || !vocabulary ||
      !vocabulary.json().is_array()) {
    return false;
  }
  const std::vector<ModelPiece> start = fairseq_start();
  return vocabulary.json().size() >= start.size() &&
         std::equal(start.begin(), start.end(), vocabulary.json().begin(),
                    [](const ModelPiece& piece, const Json& entry) {
                      return entry.is_array() && !entry.empty() && entry[0] == piece.text;
                    });
}

ModelFile SentencePiece::read_file(const std::filesystem::path& path) {
  std::optional<ModelFile> file = read_model_proto(read_tokenizer_file(path));
  if (!file) {
    fail(load_tokenizer_caller, path, " is not a SentencePiece model, or is cut off or damaged.");
  }
  if (!file->is_unigram || file->byte_fallback) {
    fail(load_tokenizer_caller, path,
         file->is_unigram ? " uses byte_fallback" : " is not a unigram model",
         ", so it is not XLM-RoBERTa's kind of SentencePiece model. ", convert_advice);
  }
  std::vector<ModelPiece>& pieces = file->pieces;
  const auto has = [&](std::string_view text) {
    return std::ranges::find(pieces, text, &ModelPiece::text) != pieces.end();
  };
  if (pieces.size() < 3 || pieces[0].kind != PieceKind::unknown ||
      pieces[1].kind != PieceKind::control || pieces[2].kind != PieceKind::control ||
      has("<pad>")) {
    fail(load_tokenizer_caller, path, " does not number its pieces as XLM-RoBERTa's model does: ",
         "<unk>, <s> and </s> first, and no <pad>. ", convert_advice);
  }
  for (size_t id = 0; id < pieces.size(); ++id) {
    if (!is_utf8(pieces[id].text) || !std::isfinite(pieces[id].score)) {
      fail(load_tokenizer_caller, path, " is damaged: piece ", id,
           " is not UTF-8 or has no finite score.");
    }
  }
  pieces.emplace(pieces.begin());
  std::ranges::move(fairseq_start(), pieces.begin());
  if (!has("<mask>")) pieces.push_back({"<mask>", 0, PieceKind::control});
  return *std::move(file);
}

ModelFile SentencePiece::read_described(const JsonValue& vocabulary, std::string character_map) {
  ModelFile file{.pieces = read_pieces(vocabulary), .character_map = std::move(character_map)};
  std::ranges::move(fairseq_start(), file.pieces.begin());
  const bool has_mask = file.pieces.back().text == "<mask>";
  if (has_mask) file.pieces.back().kind = PieceKind::control;
  std::vector own = {file.pieces[fairseq_unk_id], file.pieces[0], file.pieces[2]};
  own.insert(own.end(), file.pieces.begin() + fairseq_unk_id + 1,
             file.pieces.end() - (has_mask ? 1 : 0));
  file.bytes = write_model_proto(own, file.character_map);
  return file;
}

SentencePiece::SentencePiece(ModelFile file, std::string_view source)
    : Unigram(file.pieces, fairseq_unk_id, false),
      processor_(std::make_unique<sentencepiece::SentencePieceProcessor>()),
      bytes_(std::move(file.bytes)) {
  // SentencePiece's trie throws an exception of its own for these.
  for (int64_t id = 0; id < size(); ++id) {
    if (tokens()[id].empty() || tokens()[id].find('\0') != std::string::npos) {
      fail(load_tokenizer_caller, source, " is damaged: the piece with the id ", id,
           " is empty or has a null character.");
    }
  }
  // The stages before this one normalise, so this copy of the model does not.
  const std::string model = write_model_proto(file.pieces, "", Spaces::kept);
  if (const auto status = processor_->LoadFromSerializedProto(model); !status.ok()) {
    fail(load_tokenizer_caller, "SentencePiece refuses ", source, ": ", quote(status.message()),
         ".");
  }
}

SentencePiece::~SentencePiece() = default;

std::vector<ModelToken> SentencePiece::best_split(const Words& words,
                                                  const TokenizeOptions& /*options*/) const {
  // SentencePiece sums scores in float32, and needs about a hundred bytes for each byte of text.
  constexpr size_t part_bytes = 8192;
  std::vector<ModelToken> tokens;
  tokens.reserve(words.text.size() / 3 + 1);
  std::vector<std::string> pieces;
  for (size_t word = 0, next = 0; next < words.ranges.size();) {
    ByteRange part = words.ranges[next++];
    while (next < words.ranges.size() && part.size() < part_bytes) {
      part.end = words.ranges[next++].end;
    }
    if (const auto status = processor_->Encode(words.text.view(part), &pieces); !status.ok()) {
      fail(encode_caller, "SentencePiece failed: ", status.message());
    }
    for (const std::string& piece : pieces) {
      const ByteRange range{part.begin, part.begin + piece.size()};
      if (range.end > part.end) fail(encode_caller, "SentencePiece changed the text.");
      while (words.ranges[word].end <= range.begin) ++word;
      tokens.push_back({processor_->PieceToId(piece), range, word});
      part.begin = range.end;
    }
  }
  return tokens;
}

}  // namespace thaw::detail::tokenizing
