#include "core/json.h"

#include <unordered_set>

#include "core/files.h"
#include "core/messages.h"

namespace thaw::detail {
namespace {

/// A pass over the text that refuses what the parser would let through. (The parser's own callback
/// takes quadratic time on long arrays of objects.)
class JsonChecker final : public nlohmann::json_sax<Json> {
 public:
  JsonChecker(std::string_view caller, std::string_view source)
      : caller_(caller), source_(source) {}

  bool null() override { return count_value(); }
  bool boolean(bool) override { return count_value(); }
  bool number_integer(number_integer_t) override { return count_value(); }
  bool number_unsigned(number_unsigned_t) override { return count_value(); }
  bool number_float(number_float_t, const string_t&) override { return count_value(); }
  bool string(string_t&) override { return count_value(); }
  bool binary(binary_t&) override { return count_value(); }
  bool start_array(size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }

  bool start_object(size_t) override {
    if (keys_.size() == max_json_depth) {
      fail(caller_, source_, " is nested more than ", max_json_depth, " levels deep.");
    }
    keys_.emplace_back();
    return count_value();
  }

  bool end_object() override {
    keys_.pop_back();
    return true;
  }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) {
      fail(caller_, source_, " has the key ", quote(name), " twice in one object.");
    }
    return true;
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    fail_json_syntax(caller_, source_, error);
  }

 private:
  bool count_value() {
    if (++values_ <= max_json_values) return true;
    fail(caller_, source_, " has too many values; the limit is ", with_commas(max_json_values),
         ".");
  }

  int64_t values_ = 0;
  std::string_view caller_;
  std::string_view source_;
  std::vector<std::unordered_set<std::string>> keys_;
};

/// Turns each comma between a value and a closing bracket into a space, so that places in errors
/// stay true.
void blank_trailing_commas(std::string& text) {
  const auto last_of = [&](std::string_view end, size_t from) {
    return std::min(text.find(end, from), text.size()) + end.size() - 1;
  };
  size_t comma = 0;
  char previous = '[';  // The latest character that is neither white space nor comment.
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '/' && (text[at + 1] == '/' || text[at + 1] == '*')) {
      at = last_of(text[at + 1] == '/' ? "\n" : "*/", at + 2);
    } else if (c != ' ' && c != '\t' && c != '\r' && c != '\n') {
      if ((c == ']' || c == '}') && comma != 0) text[comma] = ' ';
      comma = c == ',' && previous != '[' && previous != '{' ? at : 0;
      if (c == '"') {
        ++at;
        while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
      }
      previous = c;
    }
  }
}

}  // namespace

void fail_json_syntax(std::string_view caller, std::string_view source,
                      const Json::exception& error) {
  std::string_view cause = error.what();  // "[json.exception...] parse error at line 1, ..."
  cause.remove_prefix(cause.find("] ") + 2);
  fail(caller, source, " is not valid JSON: ", cause.substr(0, 300), ".");
}

Json parse_json(std::string_view caller, std::string bytes, std::string_view source) {
  std::string text = decode_text(std::move(bytes));
  if (const auto start = text.find_first_not_of(" \t\r\n");
      start != text.npos && text[start] == '<') {
    fail(caller, source,
         " is not valid JSON but a web page, probably of an error. Download it again.");
  }
  blank_trailing_commas(text);
  JsonChecker checker(caller, source);
  Json::sax_parse(text, &checker, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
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
