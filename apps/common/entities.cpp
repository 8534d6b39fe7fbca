#include "entities.h"

#include <algorithm>
#include <optional>

namespace finetune {

namespace {

struct Tag {
  char mark = 'O';
  std::string_view type;
};

/// BILOU's L and U are the E and S of IOBES.
std::optional<Tag> parse(std::string_view tag) {
  if (tag == "O") return Tag();
  if (tag.empty() || std::string_view("BIESLU").find(tag[0]) == std::string_view::npos ||
      (tag.size() > 1 && tag[1] != '-')) {
    return std::nullopt;
  }
  const char mark = tag[0] == 'L' ? 'E' : tag[0] == 'U' ? 'S' : tag[0];
  return Tag{mark, tag.size() > 2 ? tag.substr(2) : "_"};
}

}  // namespace

bool mark_spans(std::span<const std::string> tags) {
  return std::ranges::all_of(tags, [](const auto& tag) { return parse(tag).has_value(); });
}

std::vector<Entity> find_entities(std::span<const std::string_view> tags, bool spans) {
  std::vector<Entity> entities;
  Tag last;
  for (size_t word = 0; word < tags.size(); ++word) {
    const Tag alone{tags[word] == "O" ? 'O' : 'S', tags[word]};
    const Tag tag = spans ? parse(tags[word]).value_or(alone) : alone;
    if ((last.mark == 'B' || last.mark == 'I') && (tag.mark == 'I' || tag.mark == 'E') &&
        tag.type == last.type) {
      ++entities.back().end;
    } else if (tag.mark != 'O') {
      entities.push_back({std::string(tag.type), word, word + 1});
    }
    last = tag;
  }
  return entities;
}

}  // namespace finetune
