#include "text/tokenizer/pipeline.h"

namespace thaw::detail::tokenizing {
namespace {

JsonValue own_stage(std::string_view json) { return JsonValue::made(Json::parse(json), "thaw"); }

size_t total_size(const std::vector<std::string>& tokens) {
  size_t size = 0;
  for (const std::string& token : tokens) size += token.size();
  return size;
}

}  // namespace

Pipeline::Pipeline(std::shared_ptr<const TokenModel> model, const JsonValue& stages,
                   Dialect dialect)
    : model_(std::move(model)) {
  for (const char* key : {"normalizer", "pre_tokenizer", "decoder"}) {
    stages_[key] = stages[key] ? stages[key].json() : Json();
  }
  const bool is_sentencepiece = dialect == Dialect::sentencepiece;
  for (const JsonValue& stage : flatten_stages(stages["normalizer"], "normalizers")) {
    using enum CharacterMap::Rule;
    normalizers_.push_back(read_normalizer(stage, is_sentencepiece ? sentencepiece : tokenizers));
  }
  for (JsonValue stage : flatten_stages(stages["pre_tokenizer"], "pretokenizers")) {
    if (is_sentencepiece && !normalizers_.empty() && stage["type"].text() == "WhitespaceSplit") {
      stage = own_stage(R"({"type": "CharDelimiterSplit", "delimiter": " "})");
    }
    needs_origins_ = needs_origins_ || stage["prepend_scheme"].text() == "first";
    pre_tokenizers_.push_back(read_pre_tokenizer(stage));
  }
  std::vector<JsonValue> decoders = flatten_stages(stages["decoder"], "decoders");
  if (dialect == Dialect::clip) {
    decoders.push_back(
        own_stage(R"({"type": "Replace", "pattern": {"String": "</w>"}, "content": " "})"));
    decoders.push_back(own_stage(R"({"type": "Strip", "content": " ", "stop": 1})"));
  }
  for (const JsonValue& stage : decoders) decoders_.push_back(read_decoder(stage));

  if (spelling("a a") != spelling("a") + spelling("a")) {
    word_start_ = normalize(" ");
    if (word_start_.empty()) word_start_ = " ";
  }
}

void Pipeline::normalize(Text& text) const {
  const size_t size = text.size();
  for (const Normalizer& normalizer : normalizers_) {
    normalizer(text);
    check_growth(encode_caller, size, text.size());
  }
}

std::string Pipeline::normalize(std::string_view text) const {
  Text normalized = Text::from(text, false);
  normalize(normalized);
  return std::move(normalized.bytes);
}

void Pipeline::start_word(Text& text) const {
  if (!text.bytes.starts_with(word_start_)) text.prepend(word_start_);
}

Words Pipeline::pre_tokenize(Text text) const {
  const size_t size = text.size();
  Words words{std::move(text), {}};
  if (size > 0) words.ranges = {{0, size}};
  for (const PreTokenizer& pre_tokenizer : pre_tokenizers_) {
    pre_tokenizer(words);
    check_growth(encode_caller, size, words.text.size());
  }
  return words;
}

std::string Pipeline::spelling(std::string_view text) const {
  Text normalized = Text::from(text, true);
  normalize(normalized);
  const Words words = pre_tokenize(std::move(normalized));
  std::string joined;
  for (const ByteRange word : words.ranges) joined += words.text.view(word);
  return joined;
}

std::string Pipeline::decode(Decoding decoding) const {
  const size_t size = total_size(decoding.tokens) + decoding.tokens.size();
  for (const Decoder& decoder : decoders_) {
    decoder(decoding);
    check_growth("text::Tokenizer::decode", size, total_size(decoding.tokens));
  }
  std::string text;
  for (const std::string& token : decoding.tokens) {
    if (decoders_.empty() && &token != &decoding.tokens.front()) text += ' ';
    text += token;
  }
  return text;
}

}  // namespace thaw::detail::tokenizing
