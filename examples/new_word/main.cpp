// Teaches a frozen encoder that the new word "<murble>" means "red fox", by textual inversion. Only
// the word's two rows train, until sentences with it get the vectors of those with its meaning.
#include <algorithm>
#include <iostream>

#include <thaw/text.h>
#include <thaw/thaw.h>

namespace text = thaw::text;
using Strings = std::vector<std::string>;

const std::string word = "<murble>";
const Strings meanings = {"red fox", "brown dog", "blue bird", "old tree", "bank card"};
const Strings training = {"a photo of a {}",         "the {} is in the snow",
                          "this is my {}",           "we want a small {}",
                          "a {} by the river",       "she lost the {} in winter",
                          "what a great {}!",        "they walk to the house with a {}",
                          "the {} was not that bad", "a film with a {} and music"};
const Strings unseen = {"a painting of the {}", "where is your {}?",
                        "he will play with that {} in spring"};

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "Usage: new_word MODEL_FOLDER OUTPUT_FOLDER\n";
    return 2;
  }
  auto tokenizer = text::load_tokenizer(argv[1]);
  auto encoder = text::load_encoder(argv[1]);
  const auto embed = [&](Strings sentences, const std::string& phrase) {
    for (std::string& sentence : sentences) sentence.replace(sentence.find("{}"), 2, phrase);
    const auto batch = tokenizer->encode_batch(sentences);
    return encoder->forward({batch.input_ids, batch.attention_mask}).last_hidden_state.sum(1);
  };
  const auto cosine = [&](const Strings& sentences, const std::string& meaning) {
    return at::cosine_similarity(embed(sentences, word), embed(sentences, meaning)).mean();
  };

  text::add_placeholder(word, *tokenizer, encoder, {.vectors = 2});
  for (at::Tensor& parameter : encoder->parameters()) parameter.set_requires_grad(false);
  std::vector<double> before, after;
  before.reserve(meanings.size());
  for (const auto& meaning : meanings) before.push_back(cosine(unseen, meaning).item<double>());
  {
    const auto scale = encoder->word_embeddings()->weight.std().item<double>();
    const text::TrainableTokens tokens(*tokenizer, encoder);
    thaw::AdamW optimizer(tokens.parameters(), {.lr = 0.1 * scale});
    for (int step = 0; step < 100; ++step) {
      optimizer.zero_grad();
      (1 - cosine(training, meanings[0])).backward();
      optimizer.step();
    }
  }
  const auto file = text::save_textual_inversion(argv[2], *tokenizer, encoder);

  // A fresh copy of the model learns the word from the file.
  tokenizer = text::load_tokenizer(argv[1]);
  encoder = text::load_encoder(argv[1]);
  text::load_textual_inversion(file, *tokenizer, encoder);
  std::cout << "Cosine of " << word << " with each meaning, in unseen sentences:\n";
  for (size_t i = 0; i < meanings.size(); ++i) {
    after.push_back(cosine(unseen, meanings[i]).item<double>());
    std::cout << "  " << meanings[i] << ": " << before[i] << " -> " << after[i] << '\n';
  }
  const auto nearest = std::ranges::max_element(after) - after.begin();
  std::cout << word << " now means \"" << meanings[nearest] << "\". Saved as " << file << ".\n";
  return nearest == 0 && after[0] > before[0] ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
