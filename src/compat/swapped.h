// Telling that a parameter holds other values for the moment, which must not be stepped or saved.
#pragma once

#include <string_view>

#include "compat/tensor_note.h"
#include "core/messages.h"

namespace thaw::detail {

/// A note on the parameter.
enum class SwappedIn { nothing, average, base };

inline void check_not_swapped(std::string_view caller, const at::Tensor& parameter) {
  const auto* swapped = note_on<SwappedIn>(parameter);
  if (swapped == nullptr || *swapped == SwappedIn::nothing) return;
  const bool is_average = *swapped == SwappedIn::average;
  fail(caller, "the model holds ", is_average ? "an average" : "the values of its base",
       " in place of its weights. Let the scope of ", is_average ? "Ema::swap_in" : "Lora::disable",
       " end first.");
}

}  // namespace thaw::detail
