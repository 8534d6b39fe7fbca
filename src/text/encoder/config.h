// EncoderConfig to and from config.json. Errors are from `caller` and name `source`.
#pragma once

#include <string_view>

#include <thaw/text/encoder.h>

#include "core/json.h"

namespace thaw::detail {

void check_config(std::string_view caller, std::string_view source,
                  const text::EncoderConfig& config);

/// The result has been checked.
text::EncoderConfig config_from_json(std::string_view caller, std::string_view source,
                                     const Json& json);

Json config_to_json(const text::EncoderConfig& config);

/// Without the pooler. Approximate beyond 2^53, where an integer might overflow.
double parameter_count(const text::EncoderConfig& config);

}  // namespace thaw::detail
