#include <thaw/core/autocast.h>
#include <thaw/recompute/recompute.h>
#include <thaw/text/encoder.h>

#include "support/testing.h"

TEST_CASE("recomputing an encoder's layers keeps its gradients, with padding and dropout") {
  const auto dtype = GENERATE(torch::kFloat, torch::kBFloat16);
  const auto gradients = [&](bool recomputes) {
    torch::manual_seed(0);
    thaw::text::Encoder encoder(thaw::text::EncoderConfig{.vocab_size = 20,
                                                          .hidden_size = 16,
                                                          .num_hidden_layers = 3,
                                                          .num_attention_heads = 2,
                                                          .intermediate_size = 24});
    const auto handle =
        recomputes ? thaw::recompute_modules(encoder, "encoder.layer.*") : thaw::HookHandle();
    const auto ids = torch::tensor({{1, 5, 7, 2}, {1, 9, 0, 0}}, torch::kLong);
    torch::Tensor pooled;
    {
      const thaw::AutocastScope autocast(torch::kCPU, dtype);
      pooled = encoder->forward({.input_ids = ids, .attention_mask = ids != 0}).pooler_output;
    }
    pooled.sum().backward();
    std::vector<torch::Tensor> parts{torch::rand({2})};
    for (const auto& parameter : encoder->parameters()) parts.push_back(parameter.grad().flatten());
    return torch::cat(parts);
  };
  CHECK_SAME(gradients(true), gradients(false));
}
