#include "table/columns.h"

#include <algorithm>
#include <charconv>

#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

/// As fold_name leaves them. A message names the first.
using UsualNames = std::vector<std::string_view>;

const UsualNames& usual_text_names() {
  static const UsualNames names{"text",     "sentence", "utterance", "query",   "question",
                                "tweet",    "review",   "message",   "comment", "content",
                                "document", "body",     "prompt",    "input"};
  return names;
}

UsualNames usual_label_names(TaskKind task) {
  if (task == TaskKind::tokens) return {"tags", "nertags", "labels", "ner"};
  if (task == TaskKind::regress) {
    return {"score", "label", "labels", "target", "sentiment", "similarity", "rating", "stars"};
  }
  UsualNames names{"label",  "labels", "category", "class",
                   "intent", "target", "topic",    "sentiment"};
  if (task == TaskKind::multi_label) {
    names.insert(names.end(), {"tags", "categories", "classes", "intents", "topics", "emotions"});
  }
  return names;
}

struct Role {
  std::vector<size_t> candidates(const std::vector<std::string>& names) const {
    const auto folded_wanted = fold_name(wanted);
    std::vector<size_t> exact, similar;
    for (size_t i = 0; i < names.size(); ++i) {
      const auto name = fold_name(names[i]);
      const auto is_this = [&](const std::string& other) { return fold_name(other) == name; };
      if (!wanted.empty() && names[i] == wanted) exact.push_back(i);
      if (wanted.empty()
              ? std::ranges::count(usual, name) > 0 && std::ranges::none_of(taken, is_this)
              : name == folded_wanted) {
        similar.push_back(i);
      }
    }
    return exact.empty() ? similar : exact;
  }

  std::string word;
  UsualNames usual;
  std::string wanted;
  std::vector<std::string> taken;  // The names that the user gave to the other roles.
};

Role text_role(const TableOptions& wanted, const std::vector<std::string>& names) {
  Role role{"text", {"tokens", "words"}, wanted.text, {wanted.label, wanted.pair}};
  // A tagger predicts on a text too, where the words are not given.
  if (wanted.task == TaskKind::tokens && (!wanted.only_texts || !role.candidates(names).empty())) {
    return role;
  }
  role.usual = usual_text_names();
  if (!wanted.pair.empty()) {
    role.usual.insert(role.usual.end(), {"premise", "text1", "texta", "sentence1", "sentencea",
                                         "question1", "questiona"});
  }
  return role;
}

Role label_role(const TableOptions& wanted) {
  return {"label", usual_label_names(wanted.task), wanted.label, {wanted.text, wanted.pair}};
}

size_t find_column(const Role& role, const std::vector<std::string>& names, size_t line,
                   const std::string& noun) {
  const auto found = role.candidates(names);
  if (found.size() == 1) return found[0];
  const auto flag = "--" + role.word + "-column";
  if (found.size() > 1) {
    throw BadLine(line, "the ", role.word, " could be in ", noun, " ", quote(names[found[0]]),
                  " or ", quote(names[found[1]]), "; rename one, or choose with ", flag);
  }
  const auto present = " (found " + thaw::detail::quote_list(names, 12) + ")";
  if (!role.wanted.empty()) {
    throw BadLine(line, "no ", noun, " is named ", quote(role.wanted), present);
  }
  if (const auto taken = Role{role.word, role.usual}.candidates(names); !taken.empty()) {
    const bool is_pair = is_same_name(names[taken[0]], role.taken.back());
    throw BadLine(line, quote(names[taken[0]]), " cannot be both ",
                  is_pair ? "the second text and the " + role.word : "the text and the label",
                  "; choose the ", role.word, " with ", flag);
  }
  throw BadLine(line, "no ", noun, " is named \"", role.usual[0], "\" or the like", present,
                "; add the name, or give the one to use with ", flag);
}

}  // namespace

bool is_second_text(const std::string& name) {
  constexpr std::string_view names[] = {"answer",  "response",   "reply",    "passage",   "context",
                                        "premise", "hypothesis", "evidence", "completion"};
  const auto folded = fold_name(name);
  return std::ranges::count(names, folded) > 0 ||
         std::ranges::any_of(usual_text_names(), [&](std::string_view first) {
           if (!folded.starts_with(first)) return false;
           const auto rest = std::string_view(folded).substr(first.size());
           return rest == "pair" || rest == "2" || rest == "b";
         });
}

bool has_text_column(const std::vector<std::string>& names, const TableOptions& wanted) {
  return !text_role(wanted, names).candidates(names).empty();
}

bool has_label_column(const std::vector<std::string>& names, const TableOptions& wanted) {
  return !label_role(wanted).candidates(names).empty();
}

int count_roles(const std::vector<std::string>& names, const TableOptions& wanted) {
  return (has_text_column(names, wanted) ? 1 : 0) + (has_label_column(names, wanted) ? 1 : 0);
}

Columns find_columns(const std::vector<std::string>& names, const TableOptions& wanted, size_t line,
                     const std::string& noun) {
  Columns columns{find_column(text_role(wanted, names), names, line, noun)};
  if (wanted.needs_labels()) columns.label = find_column(label_role(wanted), names, line, noun);
  if (columns.text == columns.label) {
    throw BadLine(line, quote(names[columns.text]), " cannot be both the text and the label");
  }
  if (!wanted.pair.empty()) {
    const size_t pair = find_column({"text-pair", {}, wanted.pair}, names, line, noun);
    if (columns.uses(pair)) {
      throw BadLine(line, quote(names[pair]), " cannot be both the second text and the ",
                    pair == columns.text ? "first" : "label");
    }
    columns.pair = pair;
  }
  // A prompt may come with the completion that is expected of it.
  const bool is_prompt = wanted.only_texts && wanted.task == TaskKind::causal_lm;
  if (!wanted.text.empty() || columns.pair || is_prompt || wanted.task == TaskKind::tokens) {
    return columns;
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (columns.uses(i) || !is_second_text(names[i])) continue;
    throw BadLine(line, "the ", noun, "s ", quote(names[columns.text]), " and ", quote(names[i]),
                  " look like a pair of texts; ",
                  wanted.task == TaskKind::causal_lm ? "join them"
                                                     : "name the second with --text-pair-column",
                  ", or choose one with --text-column");
  }
  return columns;
}

std::optional<size_t> column_number(const std::string& flag, const std::string& given, size_t width,
                                    size_t line) {
  if (given.empty()) return std::nullopt;
  size_t number = 0;
  const char* last = given.data() + given.size();
  if (std::from_chars(given.data(), last, number).ptr != last || number < 1 || number > width) {
    throw BadLine(line, "without a header, ", flag, " is a number from 1 to ", width, ", not ",
                  quote(given));
  }
  return number - 1;
}

}  // namespace finetune
