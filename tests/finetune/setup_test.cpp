// The data and the recipe that a command line leads to.
#include <thaw/core/tree.h>

#include "finetune/task.h"
#include "resume.h"

using namespace finetune::testing;

namespace {

struct Setup : Task {
  finetune::Anatomy describe() const {
    return finetune::describe_model({arguments.model}, arguments.table.task, arguments.max_length);
  }
  finetune::Anatomy anatomy = describe();

  finetune::Data data() const { return finetune::load_data(arguments, describe()); }
  void use(std::string_view csv) {
    arguments.train = arguments.test = folder.write("own.csv", csv);
  }
  auto model() const { return finetune::load_model({arguments.model}, {.labels = {"a", "b"}}); }
};

std::vector<int32_t> classes_of(const finetune::Dataset& dataset) {
  std::vector<int32_t> classes;
  classes.reserve(dataset.samples.size());
  for (const auto& sample : dataset.samples) classes.push_back(sample.classes.at(0));
  return classes;
}

}  // namespace

TEST_CASE_METHOD(Setup, "the validation split is a tenth, at most 500, and spares rare labels") {
  CHECK(data().validation.size() == 16);
  CHECK(data().train.size() == 144);
  use(task_csv(6000, 1));
  CHECK(data().validation.size() == 500);
  arguments.validation_share = 0;
  CHECK(data().validation.pass(8).empty());
  arguments.validation_share = 0.5;
  use("text,label\na,x\nb,y\nc,z\nd,z\n");
  CHECK(classes_of(data().validation) == std::vector<int32_t>{2});
}

TEST_CASE_METHOD(Setup, "numeric labels are ordered by value") {
  use("text,label\na,10\nb,other\nc,2\nd,0\n");
  CHECK(data().purpose.labels == std::vector<std::string>{"0", "2", "10", "other"});
  CHECK(classes_of(data().test) == std::vector<int32_t>{2, 3, 1, 0});
}

TEST_CASE_METHOD(Setup, "labels that cannot be meant are refused") {
  arguments.test = folder.write("other.csv", "text,label\na,second\nb,fourth\n");
  CHECK_FAILS(data(), "other.csv:3: the label \"fourth\" is not in the training file");
  use("text,label\na,x\nb,x\n");
  CHECK_FAILS(data(), "a classifier needs two");
  use("text,label\na,Good\nb,bad\nc,good\n");
  CHECK_FAILS(data(), "own.csv:4: the label \"good\" differs only in case from \"Good\" on line 2");
  use("text,label\na,1\nb,2\nc,1.0\n");
  CHECK_FAILS(data(), "own.csv:4: the label \"1.0\" is the same number as \"1\" on line 2");
  use("text,label\na,1\nb,1st\nc,1.5\nd,inf\n");
  CHECK(data().purpose.labels.size() == 4);
}

TEST_CASE_METHOD(Setup, "texts are cut to the flag's length or the model's, whichever is less") {
  std::string text;
  for (int i = 0; i < 300; ++i) text += "a ";
  use("text,label\n" + text + ",x\nb,y\n");
  arguments.max_length = GENERATE(5, 1000);
  CHECK(data().test.samples[0].row.size() == (arguments.max_length == 5 ? 5 : 128));
}

TEST_CASE_METHOD(Setup, "the epochs and the most steps decide the length of a run") {
  const auto steps = [&](const finetune::Arguments& given) {
    return finetune::Recipe(given, anatomy, 10).steps;
  };
  CHECK(steps({}) == 30);
  CHECK(steps({.max_steps = 45}) == 45);
  CHECK(steps({.epochs = 4, .max_steps = 45}) == 40);
  CHECK(steps({.epochs = 5, .max_steps = 45}) == 45);

  // Little data gets more epochs.
  arguments.table.task = finetune::TaskKind::regress;
  CHECK(steps(arguments) == 100);
  CHECK(finetune::Recipe(arguments, anatomy, 45).steps == 225);
  CHECK(finetune::Recipe(arguments, anatomy, 100).steps == 300);
}

TEST_CASE_METHOD(Setup, "with patience, a generous limit of epochs does not slow the start") {
  const finetune::Recipe usual({.epochs = 3}, anatomy, 100);
  const finetune::Recipe patient({.epochs = 100, .patience = 2}, anatomy, 100);
  CHECK(patient.freezing.to_json() == usual.freezing.to_json());
  CHECK(patient.rates.warmup_steps == usual.rates.warmup_steps);
  CHECK(patient.rates.total_steps == 10'000);
}

TEST_CASE_METHOD(Setup, "learning rates follow the width of the model, or the flags") {
  CHECK(finetune::Recipe(arguments, {.layers = "embeddings", .width = 384}, 10).learning_rate ==
        2e-4);
  CHECK(finetune::Recipe(arguments, {.layers = "embeddings", .width = 768}, 10).learning_rate ==
        5e-5);

  arguments.learning_rate = 0.1;
  arguments.head_learning_rate = 0.5;
  const auto classifier = model();
  const auto optimizer = finetune::Recipe(arguments, anatomy, 10).optimizer(*classifier);
  const auto rate = [&](const std::string& name) {
    for (const auto& group : optimizer.param_groups()) {
      for (const auto& parameter : group.params()) {
        if (parameter.is_same(thaw::get_parameter(classifier->module(), name)))
          return group.options().get_lr();
      }
    }
    return 0.0;
  };
  CHECK(rate("head.weight") == 0.5);
  CHECK(rate("pooler.dense.weight") == 0.1);
  CHECK(rate("encoder.layer.1.output.dense.weight") == Catch::Approx(0.081));
}

TEST_CASE_METHOD(Setup, "the cache is used where frozen layers will see their examples again") {
  const auto [freeze, epochs, megabytes, used] = GENERATE(table<std::string, int, int, bool>({
      {"embeddings, encoder.layer.0", 3, 1, true},
      {"embeddings, encoder.layer.0", 3, 0, false},
      {"embeddings, encoder.layer.0", 1, 1, false},
      {"encoder.layer.0", 3, 1, false},
      {"embeddings", 3, 1, false},
      {"", 3, 1, false},
  }));
  arguments.freeze = freeze;
  arguments.epochs = epochs;
  const auto classifier = model();
  const finetune::Recipe recipe(arguments, anatomy, 20);
  CHECK(recipe.cache(*classifier, thaw::Freezer(classifier->module(), recipe.freezing), megabytes)
            .has_value() == used);
}

TEST_CASE_METHOD(Setup, "a run's settings follow the content of its files, not their form") {
  const auto settings = [&] {
    torch::manual_seed(0);
    return finetune::describe_run(arguments, {arguments, anatomy, 10}, data(), *model(), false);
  };
  use("text,label\na,x\nb,y\n");
  const auto original = settings();
  arguments.train = folder.write("moved.tsv", "Label\tText\r\nx\ta\r\ny\tb\r\n");
  CHECK(settings() == original);
  SECTION("a text") { use("text,label\nc,x\nb,y\n"); }
  SECTION("the name of a label") { use("text,label\na,w\nb,y\n"); }
  SECTION("the schedule") { arguments.schedule = "none"; }
  CHECK(settings() != original);
}

TEST_CASE_METHOD(Setup, "a run's folder and an adapter are told from a model") {
  arguments.model = folder.write("run/run.json", "{}").parent_path();
  CHECK_FAILS(describe(), "is the folder of a run. Give --model");
  arguments.model = folder.write("run/adapter/adapter_config.json", "{}").parent_path();
  CHECK_FAILS(describe(), "is an adapter, and not a whole model");
}

TEST_CASE_METHOD(Setup, "an export for another task names the flag that was left out") {
  arguments.model =
      folder.write("gpt/thaw-export.json", R"({"version": 1, "task": "causal-lm"})").parent_path();
  CHECK_FAILS(describe(), "or run it with --task causal-lm");
}
