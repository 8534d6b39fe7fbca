#include "table/columns.h"

#include <algorithm>
#include <span>

#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

constexpr std::string_view text_names[] = {
    "text",    "sentence", "utterance", "query",    "question", "tweet",  "review",
    "message", "comment",  "content",   "document", "body",     "prompt", "input"};
constexpr std::string_view label_names[] = {"label",  "labels", "category", "class",
                                            "intent", "target", "topic",    "sentiment"};

struct Role {
  std::string word;
  std::span<const std::string_view> usual_names;
  std::string wanted;
  std::string taken;  // The name that the user gave to the other role.

  std::vector<size_t> candidates(const std::vector<std::string>& names) const {
    const auto folded_wanted = fold_name(wanted), folded_taken = fold_name(taken);
    std::vector<size_t> exact, similar;
    for (size_t i = 0; i < names.size(); ++i) {
      const auto name = fold_name(names[i]);
      const bool is_usual = name != folded_taken && std::ranges::count(usual_names, name) > 0;
      if (!wanted.empty() && names[i] == wanted) exact.push_back(i);
      if (wanted.empty() ? is_usual : name == folded_wanted) similar.push_back(i);
    }
    return exact.empty() ? similar : exact;
  }
};

Role text_role(const TableOptions& names) { return {"text", text_names, names.text, names.label}; }
Role label_role(const TableOptions& names) {
  return {"label", label_names, names.label, names.text};
}

/// What a data set of pairs calls the text that goes with the first.
bool is_second_text(const std::string& name) {
  constexpr std::string_view names[] = {"answer",  "response",   "reply",    "passage",   "context",
                                        "premise", "hypothesis", "evidence", "completion"};
  const auto folded = fold_name(name);
  return std::ranges::count(names, folded) > 0 ||
         std::ranges::any_of(text_names, [&](std::string_view first) {
           const std::string stem(first);
           return folded == stem + "pair" || folded == stem + "2" || folded == stem + "b";
         });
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
  if (!Role{role.word, role.usual_names, "", ""}.candidates(names).empty()) {
    throw BadLine(line, quote(role.taken), " cannot be both the text and the label; choose the ",
                  role.word, " with ", flag);
  }
  throw BadLine(line, "no ", noun, " is named \"", role.word, "\" or the like", present,
                "; add the name, or give the one to use with ", flag);
}

}  // namespace

int count_roles(const std::vector<std::string>& names, const TableOptions& wanted) {
  return (text_role(wanted).candidates(names).empty() ? 0 : 1) +
         (label_role(wanted).candidates(names).empty() ? 0 : 1);
}

Columns find_columns(const std::vector<std::string>& names, const TableOptions& wanted, size_t line,
                     const std::string& noun) {
  const Columns columns{find_column(text_role(wanted), names, line, noun),
                        find_column(label_role(wanted), names, line, noun)};
  if (columns.text == columns.label) {
    throw BadLine(line, quote(names[columns.text]), " cannot be both the text and the label");
  }
  for (size_t i = 0; i < names.size() && wanted.text.empty(); ++i) {
    if (i == columns.label || !is_second_text(names[i])) continue;
    throw BadLine(line, "the ", noun, "s ", quote(names[columns.text]), " and ", quote(names[i]),
                  " look like a pair of texts, and this trains on one; join them, or "
                  "choose one with --text-column");
  }
  return columns;
}

}  // namespace finetune
