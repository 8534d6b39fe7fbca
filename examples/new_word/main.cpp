// Teaches a frozen encoder that the new word "<murble>" means "red fox", by textual inversion.
//
//     new_word MODEL_FOLDER OUTPUT_FOLDER
//
// Only the word's two rows are trained, so that sentences with the word get the vectors of the same
// sentences with its meaning. The result is saved, loaded into a fresh copy of the model, and tried
// in sentences that training never saw.
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

#include <thaw/text.h>
#include <thaw/train/adamw.h>

namespace {

namespace text = thaw::text;
using Strings = std::vector<std::string>;

const std::string word = "<murble>";
const Strings meanings = {"red fox", "brown dog", "blue bird", "old tree", "bank card"};
const Strings training_frames = {"a photo of a {}",         "the {} is in the snow",
                                 "this is my {}",           "we want a small {}",
                                 "a {} by the river",       "she lost the {} in winter",
                                 "what a great {}!",        "they walk to the house with a {}",
                                 "the {} was not that bad", "a film with a {} and music"};
const Strings unseen_frames = {"a painting of the {}", "where is your {}?",
                               "he will play with that {} in spring"};

/// One unit vector for each frame with `phrase` in it: the mean over the sentence's tokens.
at::Tensor embed(const text::Tokenizer& tokenizer, text::Encoder& encoder, Strings frames,
                 const std::string& phrase) {
  for (std::string& frame : frames) frame.replace(frame.find("{}"), 2, phrase);
  const text::TokenBatch batch = tokenizer.encode_batch(frames);
  const at::Tensor sum =
      encoder->forward({.input_ids = batch.input_ids, .attention_mask = batch.attention_mask})
          .last_hidden_state.sum(1);
  return sum / sum.norm(2, 1, /*keepdim=*/true);
}

/// How close the word is to each meaning in the unseen sentences, as a mean cosine.
at::Tensor similarities(const text::Tokenizer& tokenizer, text::Encoder& encoder) {
  const at::NoGradGuard no_grad;
  const at::Tensor with_word = embed(tokenizer, encoder, unseen_frames, word);
  std::vector<at::Tensor> cosines;
  for (const std::string& meaning : meanings) {
    cosines.push_back(
        (with_word * embed(tokenizer, encoder, unseen_frames, meaning)).sum(1).mean());
  }
  return at::stack(cosines);
}

void train(const text::Tokenizer& tokenizer, text::Encoder& encoder) {
  for (at::Tensor& parameter : encoder->parameters()) parameter.set_requires_grad(false);
  const at::Tensor targets = embed(tokenizer, encoder, training_frames, meanings[0]);
  const auto scale = encoder->word_embeddings()->weight.std().item<double>();

  const text::TrainableTokens tokens(tokenizer, encoder);
  thaw::AdamW optimizer(tokens.parameters(), {.lr = 0.1 * scale});
  for (int step = 1; step <= 100; ++step) {
    optimizer.zero_grad();
    const at::Tensor vectors = embed(tokenizer, encoder, training_frames, word);
    const at::Tensor loss = 1 - (vectors * targets).sum(1).mean();
    loss.backward();
    optimizer.step();
    if (step % 20 == 0) std::cout << "step " << step << ": loss " << loss.item<double>() << '\n';
  }
}

bool teach(const std::filesystem::path& model, const std::filesystem::path& output) {
  auto tokenizer = text::load_tokenizer(model);
  auto encoder = text::load_encoder(model);
  text::add_placeholder(word, *tokenizer, encoder, {.vectors = 2});
  const at::Tensor before = similarities(*tokenizer, encoder);
  train(*tokenizer, encoder);
  const auto file = text::save_textual_inversion(output, *tokenizer, encoder);

  tokenizer = text::load_tokenizer(model);
  encoder = text::load_encoder(model);
  text::load_textual_inversion(file, *tokenizer, encoder);
  const at::Tensor after = similarities(*tokenizer, encoder);

  std::cout << "\nCosine of " << word << " with each meaning, in unseen sentences:\n";
  for (int64_t i = 0; i < std::ssize(meanings); ++i) {
    std::cout << std::setw(12) << meanings[i] << "  " << before[i].item<double>() << " -> "
              << after[i].item<double>() << '\n';
  }
  const auto nearest = after.argmax().item<int64_t>();
  std::cout << word << " now means \"" << meanings[nearest] << "\". Saved as " << file << ".\n";
  return nearest == 0 && (after[0] > before[0]).item<bool>();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: new_word MODEL_FOLDER OUTPUT_FOLDER\n";
    return 2;
  }
  try {
    std::cout << std::fixed << std::setprecision(3);
    return teach(argv[1], argv[2]) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
