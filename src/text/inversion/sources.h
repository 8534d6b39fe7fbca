// Reading the layouts in which embeddings are saved.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/text/textual_inversion.h>

namespace thaw::detail {

inline constexpr std::string_view default_embedding_file = "learned_embeds.safetensors";
inline constexpr int64_t max_placeholder_vectors = 4096;

struct TokenEmbedding {
  std::string token;
  at::Tensor vectors;  ///< [n, width], floating-point
  std::string origin;  ///< For messages.
};

/// Each with the token that the options or its source give it.
std::vector<TokenEmbedding> read_embeddings(std::string_view caller,
                                            const std::vector<text::InversionSource>& sources,
                                            const text::InversionOptions& options);

}  // namespace thaw::detail
