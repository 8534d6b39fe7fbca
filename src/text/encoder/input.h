// Checking an EncoderInput and filling in its defaults.
#pragma once

#include <thaw/text/encoder.h>

namespace thaw::detail {

/// Every tensor is on the encoder's device and starts with [batch, length]. Ids are int64 and the
/// mask is bool.
struct CompleteInput {
  at::Tensor words;  // input_ids or inputs_embeds.
  at::Tensor types;
  at::Tensor positions;
  at::Tensor mask;
  at::Tensor host_mask;  // The same, on the CPU.
};

/// `word_table` gives the device and the dtype.
CompleteInput complete_input(const text::EncoderInput& input, const text::EncoderConfig& config,
                             const at::Tensor& word_table);

}  // namespace thaw::detail
