// thaw's side of tokenizer.py.
#include <memory>
#include <string>
#include <vector>

#include <thaw/text/tokenizer.h>

#include "support/worker.h"

int main() {
  using thaw::bench::Json;
  std::shared_ptr<thaw::text::Tokenizer> tokenizer;
  std::vector<std::string> texts;
  std::vector<std::vector<int64_t>> ids;
  thaw::bench::serve({
      {"load",
       [&](const Json& arguments) {
         tokenizer = thaw::text::load_tokenizer(arguments.at("folder").get<std::string>());
         return Json();
       }},
      {"save",
       [&](const Json& arguments) {
         tokenizer->save(arguments.at("folder").get<std::string>());
         return Json();
       }},
      {"texts",
       [&](const Json& arguments) {
         arguments.at("texts").get_to(texts);
         return Json();
       }},
      {"encode",
       [&](const Json&) {
         ids.clear();
         for (const std::string& text : texts) ids.push_back(tokenizer->encode(text).ids);
         return Json();
       }},
      {"ids", [&](const Json&) { return Json(ids); }},
  });
}
