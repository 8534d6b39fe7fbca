// Encoders of other kinds than thaw's, for the tests of textual inversion.
#pragma once

#include <random>

#include "text/tokenizer_support.h"

namespace thaw::testing {

/// A stock table, and a head that has the same tensor for its weight.
struct TiedModel : torch::nn::Module {
  struct Head : torch::nn::Module {
    explicit Head(const torch::Tensor& table)
        : weight(register_parameter("weight", table)),
          bias(register_parameter("bias", torch::randn(table.size(0)))) {}
    torch::Tensor weight;
    torch::Tensor bias;
  };

  TiedModel(int64_t rows, int64_t width)
      : table(register_module("table", torch::nn::Embedding(rows, width))),
        head(register_module("head", std::make_shared<Head>(table->weight))) {}
  torch::Tensor forward(const torch::Tensor& ids) {
    return torch::linear(table(ids).tanh(), head->weight, head->bias);
  }

  torch::nn::Embedding table;
  std::shared_ptr<Head> head;
};

/// forward(ids) is tanh(token_embedding.weight[ids]).
inline torch::jit::Module scripted_encoder(int64_t rows, int64_t width) {
  torch::jit::Module table("Table");
  table.register_parameter("weight", torch::randn({rows, width}), /*is_buffer=*/false);
  torch::jit::Module encoder("TextEncoder");
  encoder.register_module("token_embedding", table);
  encoder.define(R"(
def forward(self, ids):
    return torch.tanh(torch.embedding(self.token_embedding.weight, ids))
)");
  return encoder;
}

}  // namespace thaw::testing
