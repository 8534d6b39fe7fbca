#include "manual/setting.h"

using namespace thaw::testing;

TEST_CASE_METHOD(Page, "tokenizers.md: offsets, words and streams") {
  const auto tokenizer = thaw::text::load_tokenizer(fixture("tokenizers/roberta"));
  const std::string text = " the river";
#include "tokenizers/2.inc"
  CHECK(first_token == "the");
  CHECK(tokenizer->decode(split.ids) == "<s> the riverbank</s>");
  CHECK(word_of_token[1] == 0);
  CHECK(word_of_token[word_of_token.size() - 2] == 1);

  const auto prompt_ids = tokenizer->encode("The river").ids;
  const auto generated_ids = tokenizer->encode(" is 🧊").ids;
  std::ostringstream output;
#include "tokenizers/3.inc"
  CHECK(output.str() == " is 🧊");
}
