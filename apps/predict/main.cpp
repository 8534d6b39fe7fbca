// thaw-predict: runs a trained model on a file or a pipe, a few rows at a time. docs/predict.md is
// the manual.
#include <iostream>

#include <c10/core/InferenceMode.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <thaw/core/device.h>

#include "core/files.h"
#include "core/messages.h"
#include "failure.h"
#include "predictor.h"
#include "table/row_stream.h"
#include "usage.h"

namespace {

using namespace finetune;
using namespace finetune::predict;

/// glibc would hand each large tensor back to the system, and fault it in again for the next.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
#endif
}

/// A model that was trained on numbers has those as its labels, and transformers writes LABEL_0.
void rename_labels(std::vector<std::string>& labels, const std::vector<std::string>& names) {
  if (names.empty()) return;
  for (std::string& label : labels) {
    if (std::ranges::find(names, label) != names.end()) continue;
    size_t number = 0;
    const auto is_numbered = [&] {
      return label == std::to_string(number) || label == "LABEL_" + std::to_string(number);
    };
    while (number < names.size() && !is_numbered()) ++number;
    if (number == names.size()) {
      throw Usage(2, "--label-names: the model's label " + thaw::detail::quote(label) +
                         " is not among them, nor a number from 0 to " +
                         std::to_string(names.size() - 1));
    }
    label = names[number];
  }
}

Trained load(const Arguments& arguments) {
  using thaw::detail::is_listed;
  if (is_listed(arguments.model / "run.json") && !is_listed(arguments.model / "config.json")) {
    thaw::detail::fail("predict", arguments.model, " is the folder of a run. Give --model ",
                       arguments.model / "model", " once that run has finished.");
  }
  Trained trained =
      load_trained(arguments.model, {.base = arguments.base, .max_length = arguments.max_length});
  check_flags_fit(arguments, trained.purpose.task);
  rename_labels(trained.purpose.labels, arguments.table.label_names);
  if (arguments.bf16) trained.model->module().to(at::kBFloat16);
  return trained;
}

std::unique_ptr<Predictor> make_predictor(const Trained& trained, const Arguments& arguments) {
  if (trained.purpose.task == TaskKind::tokens) return make_tagger(trained, arguments);
  if (trained.purpose.task == TaskKind::causal_lm) return make_generator(trained, arguments);
  return make_labeller(trained, arguments);
}

void run(const Arguments& arguments) {
  constexpr size_t bytes_at_once = size_t{1} << 18;
  const bool reads_stdin = arguments.input == "-";
  auto bytes = open_bytes(arguments.input);
  const thaw::DeviceScope device(arguments.device);
  const Trained trained = load(arguments);
  const c10::InferenceMode inference;
  const auto predictor = make_predictor(trained, arguments);

  TableOptions options = arguments.table;
  options.task = trained.purpose.task;
  RowStream input(
      std::move(bytes), reads_stdin ? "stdin" : arguments.input.string(), options,
      {trained.purpose.text_column, trained.purpose.pair_column, trained.purpose.labels});
  const auto take = [&] { return input.take(predictor->rows_at_once(), bytes_at_once); };
  auto examples = take();
  if (examples.empty()) {
    std::cerr
        << "thaw-predict: the input has no rows. If its only line is a text and not a header, "
           "pass --plain-text.\n";
  } else {
    tell(input.describe());
  }

  Output output(reads_stdin);
  for (output.show_progress(std::nullopt); !examples.empty(); examples = take()) {
    std::vector<Prediction> predictions;
    predictions.reserve(examples.size());
    for (const Example& example : examples) predictions.push_back({{"line", example.line}});
    predictor->predict(examples, predictions);
    output.write(predictions);
    output.show_progress(input.share_taken());
  }
  output.finish(trained.anatomy.max_length);
}

}  // namespace

int main(int argc, char** argv) {
  keep_freed_memory();
  try {
    run(predict::parse_arguments(argc, argv));
    return 0;
  } catch (const Usage& usage) {
    if (usage.status == 0) {
      std::cout << usage.what();
    } else {
      tell(usage.what());
    }
    return usage.status;
  } catch (const std::exception& error) {
    tell(cause_of(error));
  }
  return 1;
}
