// Runs a text through the encoder of a Hugging Face model folder.

#include <iostream>

#include <torch/types.h>

#include <thaw/core/error.h>
#include <thaw/text.h>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: encode FOLDER TEXT\n";
    return 2;
  }
  try {
    const auto tokenizer = thaw::text::load_tokenizer(argv[1]);
    auto encoder = thaw::text::load_encoder(argv[1]);
    const auto ids = torch::tensor(tokenizer->encode(argv[2]).ids).unsqueeze(0);
    const auto hidden = encoder->forward({.input_ids = ids}).last_hidden_state;
    std::cout << hidden.size(1) << " tokens, each a vector of " << hidden.size(2) << '\n';
  } catch (const thaw::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
