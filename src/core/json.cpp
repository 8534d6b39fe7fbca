#include "core/json.h"

#include <algorithm>

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include "core/files.h"
#include "core/messages.h"

namespace thaw::detail {
namespace {

/// Makes a Json of RapidJSON's events, within the limits. nlohmann's parser has no trailing commas.
class JsonBuilder : public rapidjson::BaseReaderHandler<> {
 public:
  JsonBuilder(std::string_view caller, std::string_view source, Json& root)
      : caller_(caller), source_(source), member_(&root) {}

  bool Null() { return add(nullptr) != nullptr; }
  bool Bool(bool value) { return add(value) != nullptr; }
  bool String(const char* text, size_t size, bool) {
    return add(std::string(text, size)) != nullptr;
  }
  bool StartArray() { return open(Json::array()); }
  bool StartObject() { return open(Json::object()); }
  bool EndArray(size_t size) { return EndObject(size); }

  bool EndObject(size_t) {
    open_.pop_back();
    return true;
  }

  /// False for a number beyond the range of a double.
  bool RawNumber(const char* text, size_t size, bool) {
    return add(Json::parse(text, text + size, nullptr, /*allow_exceptions=*/false))->is_number();
  }

  bool Key(const char* text, size_t size, bool) {
    const auto [member, is_new] = open_.back()->emplace(std::string(text, size), nullptr);
    member_ = &*member;
    if (is_new) return true;
    fail(caller_, source_, " has the key ", quote(member.key()), " twice in one object.");
  }

 private:
  Json* add(Json value) {
    if (++values_ > max_json_values) {
      fail(caller_, source_, " has too many values; the limit is ", with_commas(max_json_values),
           ".");
    }
    Json& place =
        !open_.empty() && open_.back()->is_array() ? open_.back()->emplace_back() : *member_;
    return &(place = std::move(value));
  }

  bool open(Json container) {
    if (open_.size() == max_json_depth) {
      fail(caller_, source_, " is nested more than ", max_json_depth, " levels deep.");
    }
    open_.push_back(add(std::move(container)));
    return true;
  }

  std::string_view caller_;
  std::string_view source_;
  Json* member_;
  std::vector<Json*> open_;
  int64_t values_ = 0;
};

}  // namespace

Json parse_json(std::string_view caller, std::string bytes, std::string_view source) {
  using namespace rapidjson;
  std::string text = decode_text(std::move(bytes));
  if (const auto start = text.find_first_not_of(" \t\r\n");
      start != text.npos && text[start] == '<') {
    fail(caller, source,
         " is not valid JSON but a web page, probably of an error. Download it again.");
  }
  if (text.find('\n') == text.npos) std::ranges::replace(text, '\r', '\n');  // To end comments.
  Json root;
  JsonBuilder builder(caller, source, root);
  MemoryStream memory(text.data(), text.size());
  EncodedInputStream<UTF8<>, MemoryStream> input(memory);
  constexpr unsigned flags = kParseCommentsFlag | kParseTrailingCommasFlag |
                             kParseValidateEncodingFlag | kParseNumbersAsStringsFlag;
  const ParseResult result = Reader().Parse<flags>(input, builder);
  if (!result.IsError()) return root;
  const auto before = std::string_view(text).substr(0, result.Offset());
  const auto code =
      result.Code() == kParseErrorTermination ? kParseErrorNumberTooBig : result.Code();
  fail(caller, source, " is not valid JSON: parse error at line ",
       std::ranges::count(before, '\n') + 1, ", column ", before.size() - before.rfind('\n'),
       before.size() == text.size() ? ", where it ends: " : ": ", GetParseError_En(code));
}

Json read_json(std::string_view caller, const std::filesystem::path& path, size_t max_bytes) {
  return parse_json(caller, read_file(caller, path, max_bytes), concat(path));
}

void write_json(std::string_view caller, const std::filesystem::path& path, const Json& value) {
  std::string text;
  try {
    text = value.dump(2);
  } catch (const Json::type_error&) {
    fail(caller, "cannot write ", path, ": it would hold text that is not UTF-8.");
  }
  write_file(caller, path, text + "\n");
}

}  // namespace thaw::detail
