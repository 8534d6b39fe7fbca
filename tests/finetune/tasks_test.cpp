// How each task turns examples into rows, and answers into metrics.
#include <sstream>

#include "entities.h"
#include "finetune/every_task.h"
#include "measure.h"

using namespace finetune::testing;
using finetune::Answer;
using finetune::Sample;
using finetune::TaskKind;

namespace finetune {
std::ostream& operator<<(std::ostream& out, const Entity& entity) {
  return out << entity.type << '[' << entity.begin << ", " << entity.end << ')';
}
}  // namespace finetune

namespace {

struct TaskData : Task {
  finetune::Data load(TaskKind task, const std::string& text) {
    arguments.table.task = task;
    arguments.validation_share = 0;
    arguments.train = arguments.test = folder.write("own.txt", text);
    return finetune::load_data(
        arguments, finetune::describe_model({arguments.model}, task, arguments.max_length));
  }
  auto model(const finetune::Data& data) const {
    return finetune::load_model({arguments.model}, data.purpose);
  }

  const nlohmann::json reference = nlohmann::json::parse(read_bytes(fixture("task_metrics.json")));
};

void check_metrics(const finetune::Scores& scores, const nlohmann::json& expected) {
  const std::map<std::string, double> metrics(scores.metrics.begin(), scores.metrics.end());
  for (const auto& [name, value] : expected.items()) {
    INFO(name);
    CHECK(metrics.at(name) == Catch::Approx(value.get<double>()).epsilon(1e-12));
  }
}

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::vector<Answer> right_answers(const finetune::Dataset& dataset) {
  std::vector<Answer> answers;
  answers.reserve(dataset.samples.size());
  for (const auto& sample : dataset.samples) answers.push_back({sample.classes});
  return answers;
}

}  // namespace

TEST_CASE_METHOD(TaskData, "the metrics of whole texts are scikit-learn's and SciPy's") {
  const auto task = GENERATE(TaskKind::classify, TaskKind::regress, TaskKind::multi_label);
  const auto data = load(task, task == TaskKind::multi_label
                                   ? "text,label\na,\"0,1\"\nb,2\nc,\"3,4\"\n"
                                   : "text,label\na,0\nb,1\nc,2\nd,3\ne,4\nf,0\na,1\nb,2\n");
  const auto& cases = reference[finetune::name_of(task)];
  const auto answer_of = [](const nlohmann::json& value) -> Answer {
    if (value.is_number_float()) return {.score = value};
    if (value.is_array()) return {.classes = value};
    return {.classes = {value.get<int32_t>()}};
  };
  std::vector<Sample> samples;
  std::vector<Answer> answers;
  for (const auto& right : cases["right"]) {
    samples.push_back({.classes = answer_of(right).classes, .score = answer_of(right).score});
  }
  std::ranges::transform(cases["given"], std::back_inserter(answers), answer_of);
  check_metrics(data.task().score(samples, answers, 0), cases["metrics"]);
}

TEST_CASE_METHOD(TaskData, "entity F1 is seqeval's, however the sentences are cut") {
  const auto& cases = reference["tokens"][GENERATE(0, 1, 2)];
  arguments.max_length = GENERATE(4, 128);
  const auto conll = [](const nlohmann::json& sentences) {
    std::string text;
    for (const auto& sentence : sentences) {
      for (const auto& tag : words_of(sentence)) text += "a " + tag + "\n";
      text += "\n";
    }
    return text;
  };
  const auto given = load(TaskKind::tokens, conll(cases["given"]));
  const auto right = load(TaskKind::tokens, conll(cases["right"]));
  REQUIRE(given.purpose.labels == right.purpose.labels);
  CHECK(right.test.examples() == 60);
  CHECK((right.test.size() > 60) == (arguments.max_length == 4));
  check_metrics(right.task().score(right.test.samples, right_answers(given.test), 0),
                cases["metrics"]);
}

TEST_CASE("BILOU's tags are read as IOBES's, and tags without marks as single words") {
  using Entities = std::vector<finetune::Entity>;
  const std::vector<std::string_view> bilou{"B-X", "L-X", "B-X", "I-X", "L-X", "U-X", "U-X", "O"};
  CHECK(finetune::find_entities(bilou) ==
        Entities{{"X", 0, 2}, {"X", 2, 5}, {"X", 5, 6}, {"X", 6, 7}});
  CHECK_FALSE(finetune::mark_spans(std::vector<std::string>{"O", "B-X", "SYM"}));
  const std::vector<std::string_view> speech{"IN", "IN", "O"};
  CHECK(finetune::find_entities(speech, false) == Entities{{"IN", 0, 1}, {"IN", 1, 2}});
}

TEST_CASE_METHOD(TaskData,
                 "every entity counts: past the length, in a hashtag, or without a token") {
  arguments.max_length = 6;
  std::string conll = "#a B-X\n\nb O\n\xE2\x80\x8B B-X\n\n";
  for (int word = 0; word < 20; ++word) conll += "c O\n";
  conll += "d-d-d-d-d-d B-X\ne I-X\n";
  const auto data = load(TaskKind::tokens, conll);
  for (const auto& sample : data.test.samples) CHECK(sample.row.size() <= 6);

  // A head at zero gives every word the first tag, which is B-X.
  REQUIRE(data.purpose.labels.front() == "B-X");
  const auto scores = finetune::measure(*model(data), data.test, 3, thaw::OneProcess())->scores;
  REQUIRE(scores.labels.size() == 1);
  CHECK(scores.labels[0].examples == 3);
  CHECK(scores.labels[0].answered == 24);
  CHECK(scores.labels[0].correct == 1);
}

TEST_CASE_METHOD(TaskData, "a word's first token carries its tag") {
  const auto data = load(TaskKind::tokens, "a-b B-X\nc O\n\nd O\n");
  CHECK(torch::equal(
      data.test.batch(finetune::Rows{0, 1}).targets,
      torch::tensor({{-100, 0, -100, -100, 1, -100}, {-100, 1, -100, -100, -100, -100}})));
}

TEST_CASE_METHOD(TaskData,
                 "the split keeps the parts of a sentence together, and each tag in training") {
  arguments = {arguments.model,
               folder.write("train.conll", data_for(TaskKind::tokens, 40, 1) + "a B-Z\n")};
  arguments.table.task = TaskKind::tokens;
  arguments.validation_share = 0.5;
  arguments.seed = GENERATE(0, 1, 2, 3);
  const auto data = finetune::load_data(arguments, {.max_length = 5});
  CHECK(data.validation.examples() == 21);
  CHECK(data.train.examples() == 20);
  CHECK(data.validation.size() > 21);
  std::set<int32_t> tags;
  for (const auto& sample : data.train.samples)
    tags.insert(sample.classes.begin(), sample.classes.end());
  CHECK(tags.size() == data.purpose.labels.size());
}

TEST_CASE_METHOD(TaskData, "a pair has token types, and loses tokens of its longer text") {
  arguments.table.pair = "other";
  arguments.max_length = 7;
  const auto data = load(TaskKind::classify, "text,other,label\na,b b b b b b,x\nb,c,y\n");
  CHECK(data.purpose.pair_column == "other");
  const auto tokens = data.test.batch(finetune::Rows{0, 1}).tokens;
  CHECK(torch::equal(tokens.types, torch::tensor({{0, 0, 0, 1, 1, 1, 1}, {0, 0, 0, 1, 1, 0, 0}})));
  CHECK(torch::equal(tokens.mask.sum(1), torch::tensor({7, 5})));
  arguments.max_length = 4;
  CHECK_THROWS_WITH(load(TaskKind::classify, "text,other,label\na,b,x\nb,c,y\n"),
                    Catch::Matchers::ContainsSubstring("no room for a token of each text"));
}

TEST_CASE_METHOD(TaskData, "scores are standardised, and must vary") {
  const auto data = load(TaskKind::regress, "text,label\na,1000\nb,3000\n");
  CHECK(
      torch::equal(data.test.batch(finetune::Rows{0, 1}).targets, torch::tensor({{-1.F}, {1.F}})));
  CHECK_THROWS(load(TaskKind::regress, "text,label\na,2\nb,2\n"));
}

TEST_CASE_METHOD(TaskData, "a language model learns its end token, even if that pads too",
                 "[exports]") {
  arguments.model = tiny_export(folder, "gpt2");
  auto config = nlohmann::json::parse(read_bytes(arguments.model / "config.json"));
  config["pad_token_id"] = 2;
  folder.write("gpt2/config.json", config.dump());
  const auto data = load(TaskKind::causal_lm, "text,id\na b c,1\nd,2\n");
  const auto batch = data.test.batch(finetune::Rows{0, 1});
  CHECK(torch::equal(batch.tokens.ids, torch::tensor({{0, 5, 6, 7, 2}, {0, 8, 2, 2, 2}})));
  CHECK(torch::equal(batch.targets, torch::tensor({{0, 5, 6, 7, 2}, {0, 8, 2, -100, -100}})));
  CHECK(batch.weight == 6);
}

TEST_CASE_METHOD(TaskData, "a language model's labels are shifted once, and never across rows",
                 "[exports]") {
  arguments.model = tiny_export(folder, GENERATE("gpt2", "llama"));
  arguments.max_length = 6;
  const auto data = load(TaskKind::causal_lm, data_for(TaskKind::causal_lm, 12, 1));
  const auto decoder = model(data);
  const double loss = finetune::measure(*decoder, data.test, 5, thaw::OneProcess())->loss;

  double sum = 0, tokens = 0;
  for (size_t row = 0; row < data.test.size(); ++row) {
    const auto alone = data.test.batch(finetune::Rows{row}).tokens;
    const auto log_probabilities = decoder->logits(alone)[0].to(torch::kDouble).log_softmax(1);
    for (int64_t next = 1; next < alone.ids.size(1); ++next, ++tokens) {
      sum -= log_probabilities[next - 1][alone.ids[0][next].item<int64_t>()].item<double>();
    }
  }
  CHECK(loss == Catch::Approx(sum / tokens).epsilon(1e-5));
}

TEST_CASE_METHOD(TaskData, "plain text is cut into blocks that hold it all", "[exports]") {
  arguments.model = tiny_export(folder, "gpt2");
  arguments.max_length = 4;
  const auto data = load(TaskKind::causal_lm, "a b c\nd e\n\nf a b\n");
  std::vector<std::vector<int32_t>> blocks;
  blocks.reserve(data.test.samples.size());
  for (const auto& sample : data.test.samples) blocks.push_back(sample.row.ids);
  CHECK(blocks == std::vector<std::vector<int32_t>>{{0, 5, 6, 7}, {8, 9, 10, 5}, {6, 2}});
}

TEST_CASE_METHOD(TaskData, "a decoder classifies a row in a batch as it does alone", "[exports]") {
  arguments.model = tiny_export(folder, "decoder");
  folder.write("decoder/tokenizer_config.json",
               R"({"tokenizer_class": "BertTokenizer", "padding_side": "left"})");
  const auto data = load(TaskKind::classify, "text,label\na b c d e f,x\nb,y\n");
  const auto decoder = model(data);
  decoder->module().eval();
  thaw::get_parameter(decoder->module(), "score.weight").data().normal_();
  CHECK_CLOSE(decoder->logits(data.test.batch(finetune::Rows{0, 1}).tokens)[1],
              decoder->logits(data.test.batch(finetune::Rows{1}).tokens)[0], 1e-5);
}

TEST_CASE_METHOD(TaskData,
                 "split words have their leading space, in training and in the saved tokenizer") {
  arguments.model = fixture("models/tiny-roberta");
  const auto data = load(TaskKind::tokens, "the B-X\nthe O\n");
  const auto spaced = thaw::text::load_tokenizer(arguments.model)->encode(" the the").ids;
  CHECK(std::ranges::equal(data.test.samples[0].row.ids, spaced));
  data.tokenizer->save(folder / "saved");
  CHECK(thaw::text::load_tokenizer(folder / "saved")->encode("the the").ids == spaced);
}
