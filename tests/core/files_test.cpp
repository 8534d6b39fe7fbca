#include "core/files.h"

#include "core/json.h"
#include "support/testing.h"

using namespace std::string_literals;

TEST_CASE("a file is replaced only by a commit") {
  const thaw::testing::TempDir dir;
  const auto path = dir.write("file", "old");
  thaw::detail::AtomicFile("test", path).write("new");
  CHECK(thaw::detail::read_file("test", path, 3) == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(dir.path()), {}) == 1);
  thaw::detail::write_file("test", path, "newer");
  CHECK(thaw::detail::read_file("test", path, 5) == "newer");
  CHECK_FAILS(thaw::detail::read_file("test", path, 4), "has 5 bytes; the limit is 4");
  CHECK_FAILS(thaw::detail::read_file("test", dir / "other", 4), "No such file");
}

TEST_CASE("text is decoded from UTF-16 and byte-order marks") {
  CHECK(thaw::detail::decode_text("\xEF\xBB\xBFé") == "é");
  CHECK(thaw::detail::decode_text("\xFF\xFE\xE9\0\x3D\xD8\x00\xDE"s) == "é😀");
  CHECK(thaw::detail::decode_text("\0{\x20\xAC"s) == "{€");
  CHECK(thaw::detail::decode_text("\xFF\xFE\x3D\xD8x\0\x00\xDE\x3D\xD8\n"s) ==
        "\uFFFDx\uFFFD\uFFFD");
}

TEST_CASE("JSON may have comments and trailing commas, and errors give the place") {
  const auto parse = [](const std::string& text) {
    return thaw::detail::parse_json("test", text, "a.json");
  };
  CHECK(parse("{ // note\n \"a\": [1, 2,], }").at("a").size() == 2);
  CHECK_FAILS(parse("\n<!DOCTYPE html>"), "a.json is not valid JSON but a web page");
  CHECK_FAILS(parse("{\n\"a\" 1}"), "a.json is not valid JSON: parse error at line 2, column 5");
  CHECK(parse("[1, // old line ends\r2]").size() == 2);
  CHECK(parse("[-1, 18446744073709551615, 5e-324, 1.0]").dump() ==
        "[-1,18446744073709551615,5e-324,1.0]");
  CHECK_FAILS(parse("[1,\n2"), "line 2, column 2, where it ends");
  CHECK_FAILS(parse("[2e308]"), "line 1, column 2: Number too big");
  CHECK_FAILS(parse("[,]"), "line 1, column 2: Invalid value");
  CHECK_FAILS(parse("\"caf\xE9\""), "Invalid encoding");
  CHECK_FAILS(parse(R"({"a": 1, "a": 2})"), R"(the key "a" twice)");
  CHECK_FAILS(parse(std::string(100, '[')), "64 levels");
}

TEST_CASE("JSON with too many values is refused before it takes up memory") {
  std::string text = "[";
  for (int64_t i = 0; i < thaw::detail::max_json_values; ++i) text += "0,";
  CHECK_FAILS(thaw::detail::parse_json("test", text, "a.json"), "the limit is 5,000,000");
}

TEST_CASE("an error holds nothing that a terminal would act on") {
  CHECK_FAILS(thaw::detail::read_file("test", "a\x1B[2J\n\xE9\xC2\x9B\"é", 1),
              R"("a\x1b[2J\n\xe9\x9b"é")");
}
