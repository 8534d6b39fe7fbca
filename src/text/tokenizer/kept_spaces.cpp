#include "text/tokenizer/kept_spaces.h"

#include <sentencepiece_processor.h>

#include "core/messages.h"
#include "text/tokenizer/model_proto.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail {
namespace {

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

}  // namespace thaw::detail
