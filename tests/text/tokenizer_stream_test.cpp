#include <random>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer_support.h"

using namespace thaw::testing;
using namespace thaw::text;

namespace {

/// Each piece must be valid UTF-8, which JSON checks.
std::string streamed(StreamDecoder decoder, std::span<const int64_t> ids) {
  Strings pieces;
  for (const int64_t id : ids) pieces.push_back(decoder.push(id));
  pieces.push_back(decoder.finish());
  CHECK_NOTHROW(nlohmann::json(pieces).dump());
  return std::accumulate(pieces.begin(), pieces.end(), std::string());
}

}  // namespace

TEST_CASE("a stream holds a character back until it has all its bytes", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_pipeline(GENERATE("gpt2", "gemma"));
  const Ids ids = bare_ids(tokenizer, "🧊");
  REQUIRE(ids.size() == 4);
  StreamDecoder decoder(tokenizer);
  for (size_t i = 0; i < 3; ++i) CHECK(decoder.push(ids[i]).empty());
  CHECK(decoder.push(ids[3]) == "🧊");
  CHECK(decoder.push(ids[3]) == "\uFFFD");  // No character starts so, and waiting cannot help.
  CHECK(decoder.push(ids[0]).empty());
  CHECK_FAILS(decoder.push(tokenizer.size()), "outside the vocabulary");
  CHECK(decoder.finish() == "\uFFFD");
  CHECK(decoder.finish().empty());
  CHECK(streamed(StreamDecoder(tokenizer, {ids[0], ids[1]}), std::span(ids).last(2)) == "🧊");
}

TEST_CASE("a stream continues its prompt as decode does", "[tokenizer]") {
  const DecodeOptions options{.skip_special_tokens = GENERATE(false, true)};
  const auto reference = expected_ids("pipelines");
  for (const auto& entry : reference["cases"].items()) {
    const auto tokenizer = load_tokenizer(fixture(entry.key()));
    for (const std::string prompt : {"", "The river freezes, and then the river"}) {
      CAPTURE(entry.key(), prompt);
      const Ids start = bare_ids(*tokenizer, prompt);
      Ids ids = start;
      for (const int64_t id : tokenizer->encode(" thaws,  schön 🧊 \uFFFD isn't it.\n").ids) {
        ids.push_back(id);
      }
      const StreamDecoder decoder(*tokenizer, start, options);
      CHECK(tokenizer->decode(start, options) +
                streamed(decoder, std::span(ids).subspan(start.size())) ==
            tokenizer->decode(ids, options));
    }
  }
}

TEST_CASE("a stream of any bytes gives the text of decode", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_pipeline("gpt2");
  std::mt19937 generator(0);
  for (int round = 0; round < 200; ++round) {
    Ids ids(20);
    for (int64_t& id : ids) id = static_cast<int64_t>(generator() % 257);
    CHECK(streamed(StreamDecoder(tokenizer), ids) == tokenizer.decode(ids));
  }
  // Python: bytes.fromhex("f09fa7 20 eda0 e4bd").decode(errors="replace")
  const Ids cut = tokenizer.tokens_to_ids({"ð", "Ł", "§", "Ġ", "í", "ł", "ä", "½"});
  CHECK(tokenizer.decode(cut) == "\uFFFD \uFFFD\uFFFD\uFFFD");
}
