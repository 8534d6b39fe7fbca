// The side of a tokenizer that textual inversion needs. thaw's Tokenizer is one. Any other
// tokenizer, such as CLIP's, becomes one by implementing four functions.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>

namespace thaw::detail {
struct VocabularyAccess;
}

namespace thaw::text {

/// Tokens and their ids, to which more can be added.
class THAW_API Vocabulary {
 public:
  /// Token -> number of vectors. With n vectors, "tok" stands for "tok", "tok_1" ... "tok_{n-1}".
  using Placeholders = std::map<std::string, int64_t, std::less<>>;

  virtual ~Vocabulary() = default;

  /// The number of ids, which run from 0 without a gap.
  virtual int64_t size() const = 0;
  /// The id of exactly this token.
  virtual std::optional<int64_t> find(std::string_view token) const = 0;
  /// Gives new tokens the next ids, in order. From then on they are never split.
  virtual void add_tokens(const std::vector<std::string>& tokens) = 0;
  /// Forgets added tokens. Later ids move down to close the gap.
  virtual void remove_tokens(const std::vector<std::string>& tokens) = 0;

  /// What textual inversion has loaded.
  const Placeholders& placeholders() const { return placeholders_; }

  /// Spells out each placeholder of several vectors: "a <cat>" becomes "a <cat> <cat>_1". One that
  /// is already spelt out is left alone. thaw's Tokenizer does this by itself.
  std::string expand_placeholders(std::string_view prompt) const;

 protected:
  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = default;
  Vocabulary& operator=(const Vocabulary&) = default;

 private:
  friend struct detail::VocabularyAccess;

  Placeholders placeholders_;
};

}  // namespace thaw::text
