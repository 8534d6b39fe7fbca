// The entities of a text of any length, or of words that are already split.
#include <algorithm>

#include "batches.h"
#include "core/messages.h"
#include "entities.h"
#include "predictor.h"
#include "words.h"

namespace finetune::predict {

namespace {

struct Word {
  Span span;
  /// Null for a word of which the tokenizer keeps nothing.
  const std::string* tag = nullptr;
  float probability = 0;
};

struct Sentence {
  std::string text;
  std::vector<Word> words;
};

/// Given words are joined by spaces.
Sentence sentence_of(const Example& example) {
  Sentence sentence{example.text};
  for (const Span& span : split_words(example.text)) sentence.words.push_back({span});
  for (size_t character = 0; const std::string& word : example.words) {
    if (!sentence.words.empty()) sentence.text += ' ';
    const size_t begin = sentence.text.size(), length = count_characters(word);
    sentence.text += word;
    sentence.words.push_back({{begin, sentence.text.size(), character, character + length}});
    character += length + 1;
  }
  return sentence;
}

/// The words that one row decides, each with the position of its first token there.
using Decided = std::vector<std::pair<Word*, int64_t>>;

class Tagger final : public Predictor {
 public:
  Tagger(const Trained& trained, const Arguments& arguments)
      : trained_(trained), arguments_(arguments), marks_spans_(mark_spans(trained.purpose.labels)) {
    const auto frame = trained.tokenizer->encode_ids({0}).special_tokens_mask;
    opening_ = std::ranges::find(frame, 0) - frame.begin();
    room_ = trained.anatomy.max_length - (std::ssize(frame) - 1);
    if (room_ < 1) thaw::detail::fail("predict", "--max-length leaves no room for a word.");
  }

  size_t rows_at_once() const override {
    return std::max<size_t>(512, arguments_.batch_size.value_or(0));
  }

  void predict(const std::vector<Example>& examples,
               std::vector<Prediction>& predictions) override {
    std::vector<Sentence> sentences(examples.size());
    std::ranges::transform(examples, sentences.begin(), sentence_of);
    std::vector<Row> rows;
    std::vector<Decided> decided;
    for (Sentence& sentence : sentences) add_windows(sentence, rows, decided);

    for_logits_of_each(trained_, arguments_, rows, [&](size_t row, const at::Tensor& logits) {
      const at::Tensor probabilities = logits.softmax(1);
      const int64_t tags = logits.size(1);
      for (const auto& [word, position] : decided[row]) {
        const float* own = probabilities.data_ptr<float>() + position * tags;
        const float* best = std::max_element(own, own + tags);
        word->tag = &trained_.purpose.labels[best - own];
        word->probability = *best;
      }
    });
    for (size_t i = 0; i < examples.size(); ++i) {
      add_entities(sentences[i], /*was_split=*/!examples[i].words.empty(), predictions[i]);
    }
  }

 private:
  /// A long text takes several rows, which overlap, so that each word is decided with context on
  /// both sides and an entity is not cut in two at a row's end.
  void add_windows(Sentence& sentence, std::vector<Row>& rows,
                   std::vector<Decided>& decided) const {
    std::vector<std::string> words;
    words.reserve(sentence.words.size());
    for (const auto& [span, tag, probability] : sentence.words) {
      words.push_back(sentence.text.substr(span.begin, span.end - span.begin));
    }
    const auto tokens = trained_.tokenizer->encode_words(
        words, {.add_special_tokens = false, .split_special_tokens = true});
    const int64_t count = std::ssize(tokens.ids), margin = std::min<int64_t>(room_ / 4, 64);
    const auto starts_word = [&](int64_t token) {
      return token == 0 || tokens.word_ids[token] != tokens.word_ids[token - 1];
    };
    for (int64_t next = 0; next < count;) {
      int64_t begin = std::max<int64_t>(0, std::min(next - margin, count - room_));
      while (!starts_word(begin)) ++begin;
      const int64_t end = std::min(count, begin + room_);
      rows.emplace_back(
          trained_.tokenizer->encode_ids({tokens.ids.begin() + begin, tokens.ids.begin() + end}));
      Decided& own = decided.emplace_back();
      for (; next < count && (end == count || next < end - margin || !starts_word(next)); ++next) {
        if (!starts_word(next)) continue;
        own.emplace_back(&sentence.words[tokens.word_ids[next]], opening_ + next - begin);
      }
    }
  }

  void add_entities(Sentence& sentence, bool was_split, Prediction& prediction) const {
    // An invisible character must not end an entity. But each word that was given gets its tag.
    auto& words = sentence.words;
    if (!was_split) std::erase_if(words, [](const Word& word) { return word.tag == nullptr; });
    std::vector<std::string_view> tags;
    tags.reserve(words.size());
    for (const Word& word : words) {
      tags.push_back(word.tag != nullptr ? std::string_view(*word.tag) : "O");
    }

    Prediction entities = Prediction::array();
    for (const auto& [type, begin, end] : find_entities(tags, marks_spans_)) {
      const Span &first = words[begin].span, &last = words[end - 1].span;
      float sum = 0;
      for (size_t i = begin; i < end; ++i) sum += words[i].probability;
      entities.push_back({{"label", type},
                          {"text", sentence.text.substr(first.begin, last.end - first.begin)},
                          {"start", first.first_character},
                          {"end", last.end_character},
                          {"probability", sum / static_cast<float>(end - begin)}});
    }
    prediction["entities"] = std::move(entities);
    if (was_split) prediction["tags"] = tags;
  }

  const Trained& trained_;
  const Arguments& arguments_;
  bool marks_spans_;
  int64_t opening_ = 0;  // The special tokens before a text.
  int64_t room_ = 0;     // For a text's own tokens in a row.
};

}  // namespace

std::unique_ptr<Predictor> make_tagger(const Trained& trained, const Arguments& arguments) {
  return std::make_unique<Tagger>(trained, arguments);
}

}  // namespace finetune::predict
