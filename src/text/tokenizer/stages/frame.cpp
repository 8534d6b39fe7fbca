#include "text/tokenizer/stages/frame.h"

#include <algorithm>

#include "text/tokenizer/stages/stages.h"

namespace thaw::detail::tokenizing {
namespace {

using FrameItems = std::vector<Frame::Item>;
using ItemKind = Frame::Item::Kind;

int64_t read_frame_id(const JsonValue& value, int64_t vocabulary_size) {
  const int64_t id = value.count().value_or(vocabulary_size);
  if (id >= vocabulary_size) value.refuse(concat("an id below ", vocabulary_size));
  return id;
}

/// From [token, id].
int64_t read_listed_id(const JsonValue& value, int64_t vocabulary_size) {
  const std::vector<JsonValue> parts = value.elements();
  if (parts.size() != 2) value.refuse("a token and its id");
  return read_frame_id(parts[1], vocabulary_size);
}

FrameItems read_template(const JsonValue& listed, const JsonValue& tokens,
                         int64_t vocabulary_size) {
  constexpr size_t max_items = 1024;
  FrameItems items;
  for (const JsonValue& item : listed.elements()) {
    if (const JsonValue text = item["Sequence"]) {
      const std::string name = text["id"].short_text();
      if (name != "A" && name != "B") text["id"].refuse(R"("A" or "B")");
      items.push_back(
          {name == "A" ? ItemKind::first : ItemKind::second, text["type_id"].count().value_or(0)});
    } else {
      const JsonValue token = item["SpecialToken"];
      const JsonValue ids = tokens[token["id"].short_text()]["ids"];
      if (!ids) ids.refuse("a list of ids");
      for (const JsonValue& id : ids.elements()) {
        items.push_back({ItemKind::token, token["type_id"].count().value_or(0),
                         read_frame_id(id, vocabulary_size)});
      }
    }
    if (items.size() > max_items) listed.refuse(concat("at most ", max_items, " tokens"));
  }
  return items;
}

bool holds_texts(const FrameItems& items, bool is_pair) {
  return std::ranges::count(items, ItemKind::first, &Frame::Item::kind) == 1 &&
         std::ranges::count(items, ItemKind::second, &Frame::Item::kind) == (is_pair ? 1 : 0);
}

Frame read_framing_stage(const JsonValue& stage, int64_t vocabulary_size) {
  const std::string type = stage["type"].short_text();
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    return (type == "BertProcessing" ? Frame::bert : Frame::roberta)(
        read_listed_id(stage["cls"], vocabulary_size),
        read_listed_id(stage["sep"], vocabulary_size));
  }
  if (type != "TemplateProcessing") stage["type"].refuse_unsupported(type);
  Frame frame{read_template(stage["single"], stage["special_tokens"], vocabulary_size),
              read_template(stage["pair"], stage["special_tokens"], vocabulary_size)};
  if (!holds_texts(frame.single, false)) stage["single"].refuse("a template with A once, and no B");
  if (!holds_texts(frame.pair, true)) frame.pair.clear();
  return frame;
}

/// Puts a token beside each text, `distance` places after its start.
void put_beside_texts(FrameItems& items, int64_t id, int distance) {
  for (auto item = items.begin(); item != items.end(); ++item) {
    if (item->kind == ItemKind::token) continue;
    item = items.insert(item + distance, {ItemKind::token, item->type_id, id}) + 1 - distance;
  }
}

}  // namespace

Frame Frame::bert(int64_t cls, int64_t sep) {
  using enum Item::Kind;
  return {.single = {{token, 0, cls}, {first}, {token, 0, sep}},
          .pair = {{token, 0, cls}, {first}, {token, 0, sep}, {second, 1}, {token, 1, sep}}};
}

Frame Frame::roberta(int64_t cls, int64_t sep) {
  using enum Item::Kind;
  const Item end{token, 0, sep};
  return {.single = {{token, 0, cls}, {first}, end},
          .pair = {{token, 0, cls}, {first}, end, end, {second}, end}};
}

Frame Frame::read(const JsonValue& processor, int64_t vocabulary_size) {
  std::optional<Frame> frame;
  Trim trim = Trim::none;
  for (const JsonValue& stage : flatten_stages(processor, "processors")) {
    const std::string type = stage["type"].short_text();
    if ((type == "ByteLevel" || type == "RobertaProcessing") &&
        stage["trim_offsets"].flag().value_or(true)) {
      trim = stage["add_prefix_space"].flag().value_or(true) ? Trim::all_but_added : Trim::all;
    }
    if (type == "ByteLevel") continue;
    if (frame) {
      fail(load_tokenizer_caller, stage.place(), " is a second stage that puts tokens around a ",
           "text, which is not supported.");
    }
    frame = read_framing_stage(stage, vocabulary_size);
  }
  if (!frame) frame = Frame();
  frame->trim = trim;
  return *frame;
}

void Frame::start_with(int64_t id) {
  for (FrameItems* items : {&single, &pair}) put_beside_texts(*items, id, 0);
}

void Frame::end_with(int64_t id) {
  for (FrameItems* items : {&single, &pair}) put_beside_texts(*items, id, 1);
}

bool Frame::has_token(int64_t id) const {
  const auto is_it = [&](const Item& item) {
    return item.kind == ItemKind::token && item.id == id;
  };
  return std::ranges::any_of(single, is_it) || std::ranges::any_of(pair, is_it);
}

void Frame::for_each_token(const std::function<void(int64_t&, bool)>& visit) {
  for (FrameItems* items : {&single, &pair}) {
    bool is_before_text = true;
    for (Item& item : *items) {
      if (item.kind == Item::Kind::token) visit(item.id, is_before_text);
      is_before_text = is_before_text && item.kind == Item::Kind::token;
    }
  }
}

Json Frame::describe(const std::function<std::string(int64_t)>& token_of) const {
  Json tokens = Json::object();
  const auto describe_items = [&](const FrameItems& items) {
    Json list = Json::array();
    for (const Item& item : items) {
      const bool is_token = item.kind == Item::Kind::token;
      const std::string name = is_token                         ? token_of(item.id)
                               : item.kind == Item::Kind::first ? "A"
                                                                : "B";
      list.emplace_back()[is_token ? "SpecialToken" : "Sequence"] = {{"id", name},
                                                                     {"type_id", item.type_id}};
      if (!is_token) continue;
      tokens[name] = {
          {"id", name}, {"ids", Json::array({item.id})}, {"tokens", Json::array({name})}};
    }
    return list;
  };
  Json framing = {{"type", "TemplateProcessing"},
                  {"single", describe_items(single)},
                  {"pair", describe_items(pair)}};
  framing["special_tokens"] = std::move(tokens);
  if (trim == Trim::none) return framing;
  const Json trimming = {{"type", "ByteLevel"},
                         {"add_prefix_space", trim == Trim::all_but_added},
                         {"trim_offsets", true},
                         {"use_regex", true}};
  return {{"type", "Sequence"}, {"processors", Json::array({trimming, framing})}};
}

}  // namespace thaw::detail::tokenizing
