#include <thaw/core/selector.h>

#include "core/selection.h"
#include "support/testing.h"

using thaw::Selector;

TEST_CASE("a star matches within one segment") {
  CHECK(Selector("encoder.layer.*").matches("encoder.layer.11"));
  CHECK_FALSE(Selector("encoder.layer.*").matches("encoder.layer.1.output"));
  CHECK_FALSE(Selector("encoder.layer.*").matches("encoder.layer"));
  CHECK(Selector("l*r*").matches("layer4"));
  CHECK_FALSE(Selector("*").matches(""));
}

TEST_CASE("two stars match any number of segments") {
  for (const auto* path : {"norm", "a.norm", "a.norm.b.norm"})
    CHECK(Selector("**.norm").matches(path));
  CHECK_FALSE(Selector("**.norm").matches("a.norm.weight"));
  CHECK(Selector("**").matches(""));
}

TEST_CASE("naming a module covers what is under it, but not its namesakes") {
  CHECK(Selector("layer.1").covers("layer.1.weight"));
  CHECK_FALSE(Selector("layer.1").covers("layer.10.weight"));
  CHECK(Selector("**.norm").covers("a.norm.weight"));
  CHECK(Selector("").covers("a.weight"));
}

TEST_CASE("an exclusion wins wherever it stands") {
  for (const Selector selector : {"*, !head", "! head ,*", "!head"}) {
    CHECK(selector.covers("body.weight"));
    CHECK_FALSE(selector.covers("head.weight"));
  }
  CHECK_FALSE(Selector("**, !head").matches("head.dense"));
}

TEST_CASE("malformed selectors are refused") {
  CHECK_FAILS(Selector("a..b"), "empty segment");
  CHECK_FAILS(Selector("a,"), "empty term");
  CHECK_FAILS(Selector("a**"), "whole segment");
}

TEST_CASE("every term must name something") {
  const std::vector<std::string> paths = {"encoder.layer.3", "head"};
  const auto select = [&](const Selector& selector) {
    using thaw::detail::Selection;
    return Selection(paths, "module").select("probe", selector, Selection::Reach::matches);
  };
  CHECK(select("head, **.3") == std::vector<size_t>{0, 1});
  CHECK_THROWS_WITH(
      select("encoder.layers.3"),
      R"(thaw::probe: no module matches "encoder.layers.3". Did you mean "encoder.layer.3"?)");
  CHECK_FAILS(select("**, !haed"), R"(Did you mean "head"?)");
  CHECK_FAILS(select("layer.3"), R"(Did you mean "encoder.layer.3"?)");
  CHECK_FAILS(select("head, !head"), "excludes every module");
}
