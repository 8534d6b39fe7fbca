// The architectures that the encoder runs. Adding one is adding a row.
#pragma once

#include <optional>
#include <string_view>

#include <thaw/text/encoder.h>

namespace thaw::detail {

struct Architecture {
  enum class Positions {
    from_zero,
    /// Tokens that are not padding are counted from the padding's id plus 1.
    after_padding_id,
  };

  std::string_view model_type;
  /// What transformers calls it: the start of its classes' names, the encoder inside a model with a
  /// head, and the pooler and the head of a sequence classifier.
  std::string_view class_prefix, body, pooler, head;
  Positions positions;
  /// Where config.json gives none.
  int64_t pad_token_id;

  /// The row of the position table that padding takes, if it has one.
  std::optional<int64_t> padding_position(const text::EncoderConfig& config) const {
    return positions == Positions::from_zero ? std::nullopt : std::optional(config.pad_token_id);
  }
  int64_t first_position(const text::EncoderConfig& config) const {
    return padding_position(config).value_or(-1) + 1;
  }
};

inline constexpr Architecture architectures[] = {
    {"bert", "Bert", "bert", "bert.pooler", "classifier", Architecture::Positions::from_zero, 0},
    {"xlm-roberta", "XLMRoberta", "roberta", "classifier", "classifier.out_proj",
     Architecture::Positions::after_padding_id, 1},
};

/// A model_type that has no row is an error from `caller` that names `source`.
const Architecture& architecture_of(const text::EncoderConfig& config,
                                    std::string_view caller = "text::Encoder",
                                    std::string_view source = "the config");

}  // namespace thaw::detail
