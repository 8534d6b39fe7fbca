// The reference is the library's model on each row alone, which tests/text holds to transformers.
#include <random>

#include <fcntl.h>
#include <unistd.h>

#include <thaw/text/task_model.h>
#include <thaw/text/tokenizer.h>
#include <thaw/thaw.h>

#include "predict/program.h"

using namespace finetune::predict::testing;
using thaw::text::Task;

namespace {

using Strings = std::vector<std::string>;

struct WithEncoder : Program {
  void make(Task task, const Strings& labels, const std::string& name = "tiny-bert") {
    torch::manual_seed(5);
    const auto source = fixture("models/" + name);
    tokenizer = thaw::text::load_tokenizer(source);
    model = add_head(thaw::text::load_encoder(source), {.task = task, .labels = labels});
    model->eval();
    thaw::get_parameter(model, "head.weight").detach().normal_();
    save();
  }

  void save() const {
    save_task_model(folder / "model", *model);
    tokenizer->save(folder / "model");
  }

  torch::Tensor logits(const thaw::text::Encoding& row) const {
    const auto batch = tokenizer->pad({row});
    return model->logits({batch.input_ids, batch.attention_mask, batch.token_type_ids})[0].detach();
  }

  std::shared_ptr<thaw::text::Tokenizer> tokenizer;
  std::shared_ptr<thaw::text::TaskModel> model;
};

Strings random_texts(size_t count) {
  std::mt19937 random(1);
  Strings texts(count);
  for (std::string& text : texts) {
    for (auto words = 1 + random() % 12; words > 0; --words) {
      text += std::string(text.empty() ? "" : " ") + static_cast<char>('a' + random() % 26);
    }
  }
  return texts;
}

std::string joined(const Strings& lines) {
  std::string all;
  for (const std::string& line : lines) all += line + "\n";
  return all;
}

torch::Tensor by_label(const Json& values, const Strings& labels) {
  std::vector<float> numbers;
  numbers.reserve(labels.size());
  for (const std::string& label : labels) numbers.push_back(values.at(label));
  return torch::tensor(numbers);
}

const Strings three{"no", "\"maybe\"", "schön"};

}  // namespace

TEST_CASE_METHOD(WithEncoder, "each row gets its label and probabilities, in order") {
  make(Task::classify, three, GENERATE("tiny-bert", "tiny-roberta"));
  const Strings texts = random_texts(600);
  const auto rows = predict(joined(texts));
  REQUIRE(rows.size() == texts.size());
  for (size_t i = 0; i < texts.size(); i += 7) {
    const torch::Tensor expected = logits(tokenizer->encode(texts[i])).softmax(0);
    CHECK(rows[i]["line"] == i + 1);
    CHECK_CLOSE(by_label(rows[i]["probabilities"], three), expected, 1e-4);
    CHECK(rows[i]["label"] == three[expected.argmax().item<int64_t>()]);
    CHECK(rows[i]["probability"] == rows[i]["probabilities"].front());
  }
}

TEST_CASE_METHOD(WithEncoder, "a header alone gives no answer, and a hint") {
  make(Task::classify, {"a", "b"});
  const Answers answers = run("", {"--input", folder.write("empty.csv", "text,label\n")});
  CHECK(answers.rows.empty());
  CHECK_THAT(answers.messages, Catch::Matchers::ContainsSubstring("the input has no rows"));
}

TEST_CASE_METHOD(WithEncoder, "flags choose the pair, the length, the names and the list") {
  make(Task::classify, {"1", "LABEL_0", "2"});
  const auto file = folder.write("pairs.tsv", "x\tc d\ta b\n\ny\ta b c d e f\tg h i j k l\n");
  const Answers answers = run("", {"--input", file, "--no-header", "--text-column", "3",
                                   "--text-pair-column", "2", "--max-length", "8", "--top", "1",
                                   "--label-names", "zero,one,two", "--batch-size", "1"});
  REQUIRE(answers.rows.size() == 2);
  const std::array encodings{
      tokenizer->encode_pair("a b", "c d"),
      tokenizer->encode_pair("g h i j k l", "a b c d e f", {.max_length = 8})};
  for (size_t i = 0; i < 2; ++i) {
    const Json& row = answers.rows[i];
    const auto [best, label] = logits(encodings[i]).softmax(0).max(0);
    CHECK(row["label"] == Strings{"one", "zero", "two"}[label.item<int64_t>()]);
    CHECK(row["probability"].get<double>() == Catch::Approx(best.item<double>()).margin(1e-4));
    CHECK(row["probabilities"].size() == 1);
    CHECK(row.contains("truncated") == (i == 1));
  }
  CHECK(answers.rows[1]["line"] == 3);
  CHECK_THAT(answers.messages, Catch::Matchers::ContainsSubstring("cut 1 of 2 texts"));
}

TEST_CASE_METHOD(WithEncoder, "scores, also in bfloat16") {
  make(Task::regress, {"score"});
  const auto expected = logits(tokenizer->encode("a b c")).item<double>();
  CHECK(predict("a b c").at(0)["score"].get<double>() == Catch::Approx(expected).margin(1e-4));
  const double rounded = predict("a b c", {"--bf16"}).at(0)["score"];
  CHECK(rounded == Catch::Approx(expected).margin(0.1));
  CHECK(rounded != Catch::Approx(expected).margin(1e-6).epsilon(0));

  make(Task::regress, three);
  CHECK_CLOSE(by_label(predict("a b c").at(0)["scores"], three), logits(tokenizer->encode("a b c")),
              1e-4);
}

TEST_CASE_METHOD(WithEncoder, "several labels are those above the threshold") {
  make(Task::multi_label, three);
  thaw::get_parameter(model, "head.weight").detach().zero_();
  const torch::Tensor expected = torch::tensor({0.6F, 0.3F, 0.9F});
  thaw::get_parameter(model, "head.bias").detach().copy_(expected.logit());
  save();
  const Json row = predict("a").at(0);
  CHECK(row["labels"] == Strings{"schön", "no"});
  CHECK_CLOSE(by_label(row["probabilities"], three), expected, 1e-5);
  CHECK(predict("a", {"--threshold", "0.95", "--top", "0"}).at(0) ==
        Json{{"line", 1}, {"labels", Json::array()}});
}

TEST_CASE_METHOD(WithEncoder, "a word takes the tag of its first token, split or not") {
  const Strings tags{"O", "B-x", "I-x", "B-y"};
  make(Task::tokens, tags, GENERATE("tiny-bert", "tiny-roberta"));
  const Strings words{"the", "quick", "(", "zebra", ")", "jumps", "a", "b", "c"};
  const auto encoding = tokenizer->encode_words(words);
  const torch::Tensor best = logits(encoding).argmax(1);
  Strings expected;
  for (int64_t word = 0; word < std::ssize(words); ++word) {
    const auto first = std::ranges::find(encoding.word_ids, word) - encoding.word_ids.begin();
    expected.push_back(tags[best[first].item<int64_t>()]);
  }
  const Json split = predict(Json{{"tokens", words}}.dump()).at(0);
  CHECK(split["tags"] == expected);

  const Json running = predict("the quick (zebra) jumps a b c").at(0)["entities"];
  REQUIRE(running.size() == split["entities"].size());
  REQUIRE(!running.empty());
  for (size_t i = 0; i < running.size(); ++i) {
    CHECK(running[i]["probability"] == split["entities"][i]["probability"]);
  }
}

TEST_CASE_METHOD(Program, "a trained tagger finds every entity of a long text, whole") {
  std::mt19937 random(1);
  std::string conll;
  for (int sentence = 0; sentence < 300; ++sentence, conll += "\n") {
    for (int word = 0; word < 9; ++word) {
      conll += Strings{"a O\n", "b O\n", ", O\n", "好 O\n", "x B-name\ny I-name\n"}[random() % 5];
    }
  }
  folder.write("train.conll", conll);
  const Flags flags{"--model",         fixture("models/tiny-bert"),
                    "--train",         "train.conll",
                    "--out",           ".",
                    "--task",          "tokens",
                    "--max-length",    "16",
                    "--epochs",        "6",
                    "--batch-size",    "16",
                    "--schedule",      "none",
                    "--learning-rate", "3e-3"};
  REQUIRE(shell(command_of(FINETUNE_PROGRAM, flags) + " >messages 2>&1").status == 0);

  std::string text = " ";
  std::vector<std::pair<size_t, size_t>> expected, found;
  for (size_t characters = 1; expected.size() < 100; characters += 5) {
    for (auto count = random() % 4; count > 0; --count, characters += 3) text += "好, ";
    text += "x  y ";
    expected.emplace_back(characters, characters + 4);
  }
  const Json row = predict(text).at(0);
  for (const Json& entity : row["entities"]) {
    CHECK(entity["text"] == "x  y");
    CHECK(entity["label"] == "name");
    found.emplace_back(entity["start"], entity["end"]);
  }
  CHECK(found == expected);
  CHECK(predict(conll).size() == 300);
}

TEST_CASE_METHOD(Program, "a run's model and its adapter give the run's accuracy, with no flags") {
  std::string csv = "kind,one,other\n";
  Strings kinds;
  for (const std::string& text : random_texts(120)) {
    kinds.emplace_back(text[0] < 'n' ? "early" : "late");
    csv += kinds.back() + "," + text + "," + text[0] + "\n";
  }
  folder.write("pairs.csv", csv);
  std::filesystem::copy(fixture("models/tiny-bert"), folder / "base");
  const Flags flags{"--model",
                    "base",
                    "--train",
                    "pairs.csv",
                    "--test",
                    "pairs.csv",
                    "--out",
                    ".",
                    "--text-column",
                    "one",
                    "--text-pair-column",
                    "other",
                    "--label-column",
                    "kind",
                    "--lora",
                    "4",
                    "--batch-size",
                    "8"};
  REQUIRE(shell(command_of(FINETUNE_PROGRAM, flags) + " >messages 2>&1").status == 0);

  CHECK_THAT(run(csv, {"--model", "."}).messages,
             Catch::Matchers::ContainsSubstring("Give --model \"./model\""));
  const auto merged = predict(csv);
  std::filesystem::rename(folder / "base", folder / "moved");
  CHECK_THAT(run(csv, {"--model", "adapter"}).messages,
             Catch::Matchers::ContainsSubstring("--base"));
  const auto adapted = predict(csv, {"--model", "adapter", "--base", "moved"});
  double right = 0;
  for (size_t i = 0; i < kinds.size(); ++i) {
    right += merged.at(i)["label"] == kinds[i] ? 1 : 0;
    CHECK(adapted.at(i)["probabilities"]["late"].get<double>() ==
          Catch::Approx(merged[i]["probabilities"]["late"].get<double>()).margin(1e-4));
  }
  const double accuracy = Json::parse(read_bytes(folder / "metrics.json"))["test_accuracy"];
  CHECK(right / 120 == Catch::Approx(accuracy));

  // Other weights have taken the base's place.
  std::filesystem::copy(folder / "model", folder / "base");
  CHECK_THAT(run(csv, {"--model", "adapter"}).messages,
             Catch::Matchers::ContainsSubstring("weights have changed"));
  std::filesystem::remove_all(folder / "base");
  std::filesystem::copy(folder / "moved", folder / "base");
  CHECK(predict(csv, {"--model", "adapter"}) == adapted);

  // As PEFT leaves it.
  std::filesystem::remove(folder / "adapter/thaw-task.json");
  const auto bare = predict(csv, {"--model", "adapter", "--base", "moved", "--text-column", "one",
                                  "--text-pair-column", "other", "--label-names", "early,late"});
  CHECK(bare == adapted);
}

TEST_CASE_METHOD(WithEncoder, "a line is answered before the next is written") {
  make(Task::classify, three);
  const Answers answers =
      shell("mkfifo asked answered && { timeout 120 " + command() +
            " <asked >answered 2>messages & exec 3>asked 4<answered; for text in a b c; do "
            "echo $text >&3; read -r answer <&4; printf '%s\\n' \"$answer\" >>out; done; "
            "exec 3>&-; wait $!; }");
  CHECK(answers.status == 0);
  CHECK(answers.rows.size() == 3);
}

TEST_CASE_METHOD(WithEncoder, "progress goes to a terminal, and to nothing else") {
  make(Task::classify, three);
  CHECK(run("a\nb\n").messages == "thaw-predict: stdin: a text on each line\n");
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  CHECK(shell(command() + " <input >out 2>" + ptsname(terminal)).rows.size() == 2);
  std::string shown;
  std::array<char, 256> block{};
  for (ssize_t size = 0; (size = read(terminal, block.data(), block.size())) > 0;) {
    shown.append(block.data(), static_cast<size_t>(size));
  }
  close(terminal);
  CHECK_THAT(shown, Catch::Matchers::ContainsSubstring("] 2 rows, ") &&
                        Catch::Matchers::ContainsSubstring("2 rows in "));
}

TEST_CASE_METHOD(WithEncoder, "a fault ends the run with its cause and a status") {
  make(Task::classify, three);
  const auto check = [](const Answers& answers, int status, size_t rows, const std::string& cause) {
    CHECK_THAT(answers.messages, Catch::Matchers::ContainsSubstring(cause));
    CHECK(answers.status == status);
    CHECK(answers.rows.size() == rows);
  };
  check(run("id,text\n1,a\n2,b,c\n"), 1, 1, "stdin:3: this row has 3 fields");
  check(run(""), 0, 0, "0 rows");
  check(run("", {"--input", "gone.csv"}), 1, 0, "gone.csv: No such file");
  check(run("a", {"--model", fixture("models/tiny-bert")}), 1, 0, "has no trained head");
  check(run("a", {"--top-k", "5"}), 2, 0, "--top-k does not go with this model");
  check(run("a", {"--task", "tokens"}), 2, 0, "whose task is classify");
  check(run("a", {"--label-names", "a,b,c"}), 2, 0, "the model's label \"no\"");
  check(shell(command() + " <input >/dev/full 2>messages"), 1, 0, "No space left");
  thaw::get_parameter(model, "head.bias").detach()[1] = NAN;
  save();
  check(run("a"), 1, 0, "the model gives NaN");
}
