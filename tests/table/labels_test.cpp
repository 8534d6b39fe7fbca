#include "table/labels.h"

#include "support/testing.h"

using namespace thaw::testing;

namespace {

using Names = std::vector<std::string>;

finetune::Classes classes_of(const std::string& rows) {
  return finetune::Classes(finetune::parse_table("text,label\n" + rows, "data"));
}

Names names_of(const std::string& rows) {
  const auto classes = classes_of(rows);
  Names names;
  for (const auto& each : classes.all()) names.push_back(each.name);
  return names;
}

std::string rows_with(int count, const std::function<std::string(int)>& label) {
  std::string rows;
  for (int row = 0; row < count; ++row) rows += "some text,\"" + label(row) + "\"\n";
  return rows;
}

/// Lines 2 to 41.
const std::string forty_rows = rows_with(40, [](int row) { return row % 2 ? "good" : "bad"; });

}  // namespace

TEST_CASE("labels that look the same are one class") {
  const std::string odd =
      GENERATE("new\u200Bcard", "\u2060newcard", "newcard\u00AD", "newcard\u2003", "\u200Enewcard");
  CHECK(names_of("a," + odd + "\nb,newcard\nc,other\n") == Names{"newcard", "other"});
  CHECK(classes_of("a,newcard\nb,other\n").find(odd) == 0);
  CHECK(names_of("a,new\u00A0card\nb,new  card\nc,new card\nd,other\n") ==
        Names{"new card", "other"});
  CHECK(names_of("a,\u2764\uFE0F\nb,other\n") == Names{"other", "\u2764\uFE0F"});
}

TEST_CASE("a slip does not become a class") {
  const auto [last, message] = GENERATE(table<std::string, std::string>({
      {"x,#N/A\ny,good\n", "data:42: the label \"#N/A\" stands for a missing value"},
      {"x,nan\ny,NaN\n", "data:42: the label \"nan\" stands for a missing value"},
      {"x,NULL\n", "data:42: the label \"NULL\" stands for a missing value"},
      {"x,None\n", "data:42: the label \"None\" stands for a missing value"},
      {"x,\u2060\n", "data:42: the label is empty"},
      {"x,---\ny,good\n", "data:42: the label \"---\" stands for a missing value"},
      {"x,good.\ny,good\n", "data:42: the label \"good.\" differs only in its form"},
      {"x,\uFF47ood\ny,good\n", "differs only in its form from \"good\""},
      {"x,1\ny,TRUE\nz,good\n", "data:43: the label \"TRUE\" is the same number as"},
      {"sentence,category\ny,good\n", "data:42: this is another header"},
      {"x,goo", "data:42: the label \"goo\" occurs only on the last line"},
      {"Total,3\n", "data:42: the last row, \"Total\" with the label \"3\", looks like a total"},
      {"Summe,40\n", "data:42: the last row"},
      {"40,Total\n", "data:42: the last row"},
      {"x,\"good,bad\"\n", "data:42: the label \"good,bad\" is a list of labels"},
  }));
  CHECK_FAILS(classes_of(forty_rows + last), message);
}

TEST_CASE("labels of another task are refused, and the task is named") {
  const auto decimal = [](int row) { return std::to_string(row / 7.0); };
  CHECK_FAILS(classes_of(rows_with(60, decimal)), "regression");
  CHECK_FAILS(classes_of(rows_with(3000, [&](int row) { return decimal(row % 50); })),
              "regression");
  CHECK_FAILS(classes_of(rows_with(60, [](int row) { return std::to_string(row) + ",5"; })),
              "regression");
  CHECK_FAILS(classes_of(rows_with(60, [](int row) { return std::to_string(row * row); })),
              "regression");
  CHECK_FAILS(classes_of("x,\"a,b\"\ny,\"b,a\"\n"), "multi-label");
  CHECK_FAILS(classes_of("x,['a']\ny,['b']\nz,\"['a', 'b']\"\n"), "multi-label");
  CHECK_FAILS(classes_of("x,a|b\ny,b|c\nz,a\n"), "multi-label");
}

TEST_CASE("labels that only resemble those are classes") {
  CHECK(names_of(rows_with(60, [](int row) { return std::to_string(row % 10 / 2.0); })).size() ==
        10);
  CHECK(names_of(rows_with(60, [](int row) { return std::to_string(row); })).size() == 60);
  CHECK(names_of(forty_rows + rows_with(9, [](int) { return "none"; })).size() == 3);
  CHECK(names_of("w,sport\nx,sport|golf\ny,sport|judo\nz,\"Paris, Texas\"\n").size() == 4);
}

TEST_CASE("rare labels are listed with their lines") {
  CHECK(classes_of(forty_rows).describe_rare().empty());
  CHECK(classes_of(forty_rows + "x,odd\ny,rare\nz,rare\n").describe_rare() ==
        R"(rare labels: "odd" (1 row, line 42), "rare" (2 rows, from line 43))");
}

TEST_CASE("GoEmotions and SICK's scores are other tasks", "[data]") {
  const auto emotions = finetune::read_table(data_file("goemotions/dev.tsv"),
                                             {.text = "1", .label = "2", .no_header = true});
  CHECK(emotions.examples.size() == 5426);
  CHECK_FAILS(finetune::Classes(emotions), "multi-label");
  const auto scores = finetune::read_table(data_file("sick/train.tsv"),
                                           {.text = "sentence_A", .label = "relatedness_score"});
  CHECK_FAILS(finetune::Classes(scores), "regression");
}
