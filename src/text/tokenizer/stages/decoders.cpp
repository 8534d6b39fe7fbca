// The stages that turn tokens back into text.
#include <array>
#include <charconv>

#include "text/tokenizer/stages/byte_level.h"
#include "text/tokenizer/stages/pattern.h"
#include "text/tokenizer/stages/stages.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

void fuse_tokens(Decoding& decoding) {
  std::string text;
  for (const std::string& token : decoding.tokens) text += token;
  decoding.tokens = {std::move(text)};
}

void decode_byte_level(Decoding& decoding) {
  for (std::string& token : decoding.tokens) token = spelt_bytes(token).value_or(token);
  fuse_tokens(decoding);
  if (!decoding.is_partial) decoding.tokens[0] = repair_sequences(decoding.tokens[0]);
}

/// The byte of a token such as <0x0A>.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Decoding& decoding) {
  std::vector<std::string> result;
  std::string run;
  const auto end_run = [&] {
    if (run.empty()) return;
    if (decoding.is_partial || is_utf8(run)) {
      result.push_back(run);
    } else {
      result.resize(result.size() + run.size(), std::string(replacement_character));
    }
    run.clear();
  };
  for (std::string& token : decoding.tokens) {
    if (const auto byte = fallback_byte(token)) {
      run += *byte;
    } else {
      end_run();
      result.push_back(std::move(token));
    }
  }
  end_run();
  decoding.tokens = std::move(result);
}

Decoder read_suffix_decoder(const JsonValue& stage) {
  return [suffix = stage["suffix"].short_text()](Decoding& decoding) {
    for (std::string& token : decoding.tokens) {
      token = replace_all(token, suffix, &token == &decoding.tokens.back() ? "" : " ");
    }
  };
}

Decoder read_metaspace_decoder(const JsonValue& stage) {
  return [settings = MetaspaceSettings(stage)](Decoding& decoding) {
    bool was_added = settings.prepend != MetaspaceSettings::Prepend::never;
    for (std::string& token : decoding.tokens) {
      token = replace_all(token, settings.mark, was_added ? "" : " ");
      was_added = false;
    }
  };
}

Decoder read_replace_decoder(const JsonValue& stage) {
  return [replace = Replacement(stage)](Decoding& decoding) {
    for (std::string& token : decoding.tokens) {
      if (replace.is_regex() && !is_utf8(token)) continue;
      Text text{std::move(token), {}};
      replace(text);
      token = std::move(text.bytes);
    }
  };
}

Decoder read_strip_decoder(const JsonValue& stage) {
  return [content = stage["content"].character(), start = stage["start"].count().value_or(0),
          stop = stage["stop"].count().value_or(0)](Decoding& decoding) {
    for (std::string& token : decoding.tokens) {
      std::string_view kept = token;
      for (int64_t i = 0; i < start && kept.starts_with(content); ++i) {
        kept.remove_prefix(content.size());
      }
      for (int64_t i = 0; i < stop && kept.ends_with(content); ++i) {
        kept.remove_suffix(content.size());
      }
      token = std::string(kept);
    }
  };
}

/// Takes out the space before punctuation and English contractions.
std::string tidy_spaces(std::string token) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> rules = {
      {{" .", "."},
       {" ?", "?"},
       {" !", "!"},
       {" ,", ","},
       {" ' ", "'"},
       {" n't", "n't"},
       {" 'm", "'m"},
       {" do not", " don't"},
       {" 's", "'s"},
       {" 've", "'ve"},
       {" 're", "'re"}}};
  for (const auto& [from, to] : rules) {
    if (token.find(from) != token.npos) token = replace_all(token, from, to);
  }
  return token;
}

Decoder read_word_piece_decoder(const JsonValue& stage) {
  return [prefix = stage["prefix"].text().value_or("##"),
          tidies = stage["cleanup"].flag().value_or(true)](Decoding& decoding) {
    for (std::string& token : decoding.tokens) {
      if (&token != &decoding.tokens.front()) {
        token = token.starts_with(prefix) ? token.substr(prefix.size()) : concat(" ", token);
      }
      if (tidies) token = tidy_spaces(std::move(token));
    }
  };
}

}  // namespace

Decoder read_decoder(const JsonValue& stage) {
  using Settings = const JsonValue&;
  static const std::map<std::string, Decoder (*)(Settings)> table = {
      {"BPEDecoder", read_suffix_decoder},
      {"ByteFallback", [](Settings) -> Decoder { return decode_byte_fallback; }},
      {"ByteLevel", [](Settings) -> Decoder { return decode_byte_level; }},
      {"Fuse", [](Settings) -> Decoder { return fuse_tokens; }},
      {"Metaspace", read_metaspace_decoder},
      {"Replace", read_replace_decoder},
      {"Strip", read_strip_decoder},
      {"WordPiece", read_word_piece_decoder}};
  return make_stage(stage, table);
}

}  // namespace thaw::detail::tokenizing
