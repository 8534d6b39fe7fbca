#include "words.h"

#include "support/testing.h"

using namespace finetune::predict;

TEST_CASE("running text is split into words, with their places in code points") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"", ""},
      {"  Ada's U.S. tour,\u00A0$3", "Ada@2 '@5 s@6 U@8 .@9 S@10 .@11 tour@13 ,@17 $@19 3@20 "},
      {"Zoe\u0308 in Köln😀B52", "Zoe\u0308@0 in@5 Köln@8 😀@12 B52@13 "},
      {"去北京 ok", "去@0 北@1 京@2 ok@4 "},
      {"ภาษาไทย", "ภาษา@0 ไทย@4 "},
  }));
  std::string words;
  for (const Span& span : split_words(text)) {
    const std::string word = text.substr(span.begin, span.end - span.begin);
    words += word + "@" + std::to_string(span.first_character) + " ";
    CHECK(span.end_character - span.first_character == count_characters(word));
  }
  CHECK(words == expected);
}
