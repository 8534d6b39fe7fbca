#include "text/tokenizer/special_tokens.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace thaw::detail::tokenizing {
namespace {

using text::SpecialTokens;

/// A token is written as its text or as an object that holds it.
std::optional<std::string> token_text(const JsonValue& value) {
  return (value && value.json().is_object() ? value["content"] : value).text();
}

AddedToken read_added_token(const JsonValue& entry, int64_t id) {
  if (!entry["content"]) entry["content"].refuse("a string");
  const bool special = entry["special"].flag().value_or(false);
  return {.content = *entry["content"].text(),
          .id = id,
          .special = special,
          .normalized = entry["normalized"].flag().value_or(!special),
          .single_word = entry["single_word"].flag().value_or(false),
          .lstrip = entry["lstrip"].flag().value_or(false),
          .rstrip = entry["rstrip"].flag().value_or(false)};
}

int64_t read_id(const JsonValue& value) {
  if (!value) value.refuse("an id");
  return *value.count();
}

/// In the order of their ids. transformers has kept them in three places over the years.
std::vector<AddedToken> read_added_tokens(const TokenizerFolder& folder) {
  std::vector<AddedToken> tokens;
  if (const JsonValue listed = folder.config["added_tokens_decoder"]) {
    for (const auto& [key, entry] : listed.members()) {
      int64_t id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      if (error != std::errc() || end != key.data() + key.size()) {
        fail(load_tokenizer_caller, listed.place(), " has the key ", quote(key), ", not an id.");
      }
      tokens.push_back(read_added_token(entry, id));
    }
  }
  for (const JsonValue& entry : folder.description["added_tokens"].elements()) {
    tokens.push_back(read_added_token(entry, read_id(entry["id"])));
  }
  if (!folder.config["added_tokens_decoder"]) {
    for (const auto& [content, id] : folder.added_tokens.members()) {
      tokens.push_back({.content = content, .id = read_id(id)});
    }
  }
  std::ranges::stable_sort(tokens, {}, &AddedToken::id);
  return tokens;
}

/// special_tokens_map.json counts only in folders from before added_tokens_decoder.
const JsonValue& file_with(const TokenizerFolder& folder, const std::string& key) {
  const bool is_old = !folder.config["added_tokens_decoder"];
  return is_old && folder.special_tokens[key] ? folder.special_tokens : folder.config;
}

std::vector<std::string> read_extra_special_tokens(const TokenizerFolder& folder) {
  std::vector<std::string> tokens;
  const auto add = [&](const JsonValue& entry) {
    tokens.push_back(token_text(entry).value_or(""));
  };
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const JsonValue listed = file_with(folder, key)[key];
    if (listed && listed.json().is_object()) {
      for (const auto& member : listed.members()) add(member.second);
    } else {
      std::ranges::for_each(listed.elements(), add);
    }
  }
  return tokens;
}

/// The roles that the settings name, and else those of the class.
SpecialTokens read_roles(const TokenizerFolder& folder, const TokenizerClass* built_by) {
  SpecialTokens tokens = built_by != nullptr ? built_by->special_tokens : SpecialTokens();
  for (const auto [key, token] : token_roles) {
    const JsonValue& file = file_with(folder, key);
    // Null takes a role away, but not from a class that frames its texts.
    if (file[key] || (file.has(key) && built_by != nullptr && built_by->frame == nullptr)) {
      tokens.*token = token_text(file[key]).value_or("");
    }
  }
  if (built_by != nullptr && built_by->stages == TokenizerClass::Stages::xlm_roberta) {
    tokens.cls = tokens.bos;
    tokens.sep = tokens.eos;
  }
  return tokens;
}

/// For the roles that the settings of a tokenizer.json leave out: the special tokens that have
/// their usual names or places.
SpecialTokens usual_roles(const TokenizerState& state) {
  const auto first_special = [&](std::initializer_list<std::string_view> names) {
    const auto* found = std::ranges::find_if(names, [&](std::string_view name) {
      return state.find_added(name) != nullptr && state.find_added(name)->special;
    });
    return std::string(found == names.end() ? "" : *found);
  };
  SpecialTokens tokens{
      .pad = first_special({"[PAD]", "<pad>"}),
      .unk = first_special({state.model().unk_token()}),
      .mask = first_special({"[MASK]", "<mask>"}),
      .bos = first_special({"<s>", "<bos>", "<|begin_of_text|>", "<|startoftext|>"}),
      .eos = first_special({"</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>"})};
  const std::vector<Frame::Item>& items = state.settings.frame.single;
  if (items.size() == 3 && items[1].kind == Frame::Item::Kind::first) {
    tokens.cls = first_special({state.token(items[0].id)});
    tokens.sep = first_special({state.token(items[2].id)});
    if (tokens.eos != tokens.sep) tokens.eos.clear();
  }
  return tokens;
}

/// Where cls and bos are one token, they stay one. So do sep and eos.
SpecialTokens with_overrides(SpecialTokens tokens, const SpecialTokens& overrides) {
  const SpecialTokens before = tokens;
  for (const auto& [one, other] : {std::pair(&SpecialTokens::cls, &SpecialTokens::bos),
                                   std::pair(&SpecialTokens::sep, &SpecialTokens::eos)}) {
    const std::string& chosen = (overrides.*one).empty() ? overrides.*other : overrides.*one;
    if (!chosen.empty() && !(before.*one).empty() && before.*one == before.*other) {
      tokens.*one = tokens.*other = chosen;
    }
  }
  for (const TokenRole role : token_roles) {
    if (!(overrides.*role.token).empty()) tokens.*role.token = overrides.*role.token;
  }
  return tokens;
}

void add_listed_tokens(const TokenizerFolder& folder, const SpecialTokens& roles,
                       const std::set<std::string>& extra, TokenizerState& state) {
  for (AddedToken token : read_added_tokens(folder)) {
    check_added_token(load_tokenizer_caller, token.content, true);
    if (!token.special && (has_role(roles, token.content) || extra.contains(token.content))) {
      token.special = true;
      token.normalized = false;
    }
    if (const int64_t id = state.add(token); id != token.id) {
      fail(load_tokenizer_caller, "the added token ", quote(token.content), " is listed with the ",
           "id ", token.id, ", but the vocabulary gives it ", id, ". The folder's files do not ",
           "belong together.");
    }
  }
}

const std::string& start_token(const SpecialTokens& tokens) {
  return tokens.cls.empty() ? tokens.bos : tokens.cls;
}

const std::string& end_token(const SpecialTokens& tokens) {
  return tokens.sep.empty() ? tokens.eos : tokens.sep;
}

/// The frame that a class builds from its roles, if there is no tokenizer.json or it ignores that.
Frame class_frame(const TokenizerFolder& folder, const TokenizerClass& built_by,
                  const TokenizerState& state) {
  const SpecialTokens& roles = state.settings.special_tokens;
  const auto id_of = [&](const std::string& token) {
    if (token.empty()) {
      fail(load_tokenizer_caller, folder.config.place(), " needs a token to put around a text, ",
           "but names none.");
    }
    return state.find(token).value();
  };
  Frame frame;
  if (built_by.frame == nullptr) {
    if (folder.config["add_bos_token"].flag() == true) frame.start_with(id_of(roles.bos));
    if (folder.config["add_eos_token"].flag() == true) frame.end_with(id_of(roles.eos));
    return frame;
  }
  frame = built_by.frame(id_of(start_token(roles)), id_of(end_token(roles)));
  if (built_by.trims_offsets && folder.config["trim_offsets"].flag() != false) {
    const bool adds_space = state.settings.config.value("add_prefix_space", false);
    frame.trim = adds_space ? Frame::Trim::all_but_added : Frame::Trim::all;
  }
  return frame;
}

/// Puts the tokens that have taken over a role in the places of those that had it.
void reframe(const SpecialTokens& before, TokenizerState& state) {
  const SpecialTokens& after = state.settings.special_tokens;
  state.settings.frame.for_each_token([&](int64_t& id, bool is_before_text) {
    const auto token_in = is_before_text ? start_token : end_token;
    if (!token_in(before).empty() && state.token(id) == token_in(before)) {
      id = state.find(token_in(after)).value_or(id);
    }
  });
}

}  // namespace

void load_special_tokens(const TokenizerFolder& folder, const TokenizerClass* built_by,
                         const SpecialTokens& overrides, TokenizerState& state) {
  SpecialTokens own = read_roles(folder, built_by);
  const std::vector<std::string> extra = read_extra_special_tokens(folder);
  add_listed_tokens(folder, with_overrides(own, overrides), {extra.begin(), extra.end()}, state);

  const bool has_own_frame =
      folder.description && (built_by == nullptr || built_by->frame == nullptr);
  if (has_own_frame) {
    state.settings.frame = Frame::read(folder.description["post_processor"], state.size());
  }
  const SpecialTokens usual = usual_roles(state);
  for (const auto [key, token] : token_roles) {
    if (file_with(folder, key).has(key)) continue;
    if (built_by == nullptr) {
      own.*token = usual.*token;
    } else if (built_by->frame == nullptr && !state.find(own.*token)) {
      (own.*token).clear();  // A model that was trained without GPT-2's token has no row for it.
    }
  }

  const SpecialTokens roles = with_overrides(own, overrides);
  for (const TokenRole role : token_roles) {
    const std::string& token = roles.*role.token;
    if (!token.empty()) check_added_token(load_tokenizer_caller, token, true);
  }
  if (built_by != nullptr && built_by->stages == TokenizerClass::Stages::bert &&
      overrides.unk.empty() && !state.find(roles.unk)) {
    fail(load_tokenizer_caller, "the vocabulary has no ", quote(roles.unk), ", so it is not ",
         "BERT's. If its unknown token has another name, give that in special_tokens.unk.");
  }
  state.set_special_tokens(roles);
  for (const std::string& token : extra) {
    check_added_token(load_tokenizer_caller, token, true);
    state.add({.content = token, .special = true, .normalized = false});
  }
  if (has_own_frame) {
    reframe(own, state);
  } else if (built_by != nullptr) {
    state.settings.frame = class_frame(folder, *built_by, state);
  }
}

}  // namespace thaw::detail::tokenizing
