// The post-processor of tokenizer.json: the tokens that go around one text or a pair.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/json_value.h"

namespace thaw::detail::tokenizing {

struct Frame {
  struct Item {
    enum class Kind { token, first, second };

    Kind kind = Kind::token;
    int64_t type_id = 0;
    int64_t id = 0;  ///< Of a token.
  };
  /// Whether a token's offsets leave out the spaces at its ends. A space at the start of a text can
  /// be one that the pre-tokenizer added, and then there is nothing to leave out.
  enum class Trim { none, all, all_but_added };

  /// cls A sep, and cls A sep B sep with type 1 from B on.
  static Frame bert(int64_t cls, int64_t sep);
  /// cls A sep, and cls A sep sep B sep.
  static Frame roberta(int64_t cls, int64_t sep);
  /// Every id must be below `vocabulary_size`.
  static Frame read(const JsonValue& processor, int64_t vocabulary_size);

  /// Puts a token before each text, or after each.
  void start_with(int64_t id);
  void end_with(int64_t id);
  bool has_token(int64_t id) const;
  /// Calls visit(id, is_before_text) for each token, and it may change the id.
  void for_each_token(const std::function<void(int64_t&, bool)>& visit);
  Json describe(const std::function<std::string(int64_t)>& token_of) const;

  std::vector<Item> single = {{Item::Kind::first}};
  /// Empty if the tokenizer does not say where two texts go.
  std::vector<Item> pair = {{Item::Kind::first}, {Item::Kind::second, 1}};
  Trim trim = Trim::none;
};

}  // namespace thaw::detail::tokenizing
