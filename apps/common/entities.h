// From a tag for each word to entities, as seqeval and the CoNLL script read them.
#pragma once

#include <compare>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace finetune {

/// The words [begin, end).
struct Entity {
  std::string type;
  size_t begin = 0;
  size_t end = 0;

  auto operator<=>(const Entity&) const = default;
};

/// Whether each of `tags` is O, or starts with B-, I-, E-, S-, L- or U-, or is such a letter alone.
/// Other tags, such as parts of speech, mark single words.
bool mark_spans(std::span<const std::string> tags);

/// Of one sentence, in order. An I- tag after an O or after another type starts an entity. Without
/// `spans`, each word that is not O is an entity, and its whole tag is the type.
std::vector<Entity> find_entities(std::span<const std::string_view> tags, bool spans = true);

}  // namespace finetune
