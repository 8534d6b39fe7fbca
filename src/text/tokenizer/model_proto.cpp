#include "text/tokenizer/model_proto.h"

#include <absl/strings/escaping.h>
#include <model.pb.h>

namespace thaw::detail::tokenizing {

std::string write_model_proto(const std::vector<ModelPiece>& pieces, std::string_view character_map,
                              Spaces spaces) {
  proto::Model model;
  for (const ModelPiece& piece : pieces) {
    auto& entry = *model.add_pieces();
    entry.set_text(piece.text);
    entry.set_score(static_cast<float>(piece.score));
    entry.set_kind(static_cast<int>(piece.kind));
  }
  auto& normalizer = *model.mutable_normalizer();
  normalizer.set_character_map(std::string(character_map));
  if (spaces == Spaces::kept) {
    normalizer.set_add_dummy_prefix(false);
    normalizer.set_remove_extra_whitespaces(false);
    normalizer.set_escape_whitespaces(false);
  }
  return model.SerializeAsString();
}

std::optional<ModelFile> read_model_proto(std::string bytes) {
  proto::Model model;
  if (!model.ParseFromString(bytes)) return {};
  ModelFile file{.character_map = model.normalizer().character_map(),
                 .is_unigram = model.trainer().model_type() == 1,
                 .byte_fallback = model.trainer().byte_fallback(),
                 .bytes = std::move(bytes)};
  for (const proto::Model::Piece& piece : model.pieces()) {
    const int kind = piece.has_kind() ? piece.kind() : 1;
    if (kind < 1 || kind > static_cast<int>(ModelPiece::Kind::byte)) return {};
    file.pieces.push_back({piece.text(), piece.score(), static_cast<ModelPiece::Kind>(kind)});
  }
  return file;
}

std::string to_base64(const std::string& bytes) { return absl::Base64Escape(bytes); }

std::optional<std::string> from_base64(const std::string& text) {
  std::string bytes;
  return absl::Base64Unescape(text, &bytes) ? std::optional(bytes) : std::nullopt;
}

}  // namespace thaw::detail::tokenizing
