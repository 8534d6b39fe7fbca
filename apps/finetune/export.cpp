#include "export.h"

#include <c10/util/ScopeExit.h>

#include <thaw/core/tree.h>

#include "adapter.h"
#include "format.h"
#include "model/trained.h"
#include "progress.h"

namespace finetune {

namespace {

/// While it lives the head gives calibrated logits, or scores on the scale of the data, so that
/// whoever loads it needs to know of neither.
class FoldedHead {
 public:
  FoldedHead(const Model& model, const std::string& head, double temperature, OutputScale scale) {
    if (temperature == 1 && scale.factor == 1 && scale.shift == 0) return;
    for (const auto& [name, parameter] : thaw::select_parameters(model.module(), head)) {
      const at::Tensor values = parameter.detach();
      originals_.emplace_back(parameter, values);
      parameter.set_data(values / temperature * scale.factor +
                         (name == head + ".bias" ? scale.shift : 0));
    }
  }
  ~FoldedHead() {
    for (const auto& [parameter, values] : originals_) parameter.set_data(values);
  }
  FoldedHead(const FoldedHead&) = delete;
  FoldedHead& operator=(const FoldedHead&) = delete;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> originals_;
};

}  // namespace

void reserve_room(RunFolder& out, const Model& model, bool keeps_best, int64_t steps, int ranks) {
  uintmax_t all = 0;
  uintmax_t changing = 0;
  for (const auto& parameter : model.parameters()) {
    const uintmax_t bytes = parameter.nbytes() + 160;  // Each has a line of its file's header.
    all += bytes;
    changing += can_train(parameter) ? bytes : 0;
  }
  // Beside its weights, a checkpoint has the generators' states and each step's loss.
  const uintmax_t others = int64_t{20'000} * (1 + ranks) + 4 * std::min<int64_t>(steps, 1 << 24);
  std::vector<uintmax_t> checkpoint{all, others}, results(model.saved_copies(), all);
  if (keeps_best) checkpoint.push_back(changing);
  if (changing < all) results.push_back(changing);  // An adapter.
  out.reserve(checkpoint, results);
}

Export export_of(const Results& results, const Model& model, std::optional<thaw::Lora>& lora,
                 const Anatomy& anatomy, const Data& data, const Arguments& arguments) {
  const auto writer = [&](const FolderWriter& write_weights,
                          const std::filesystem::path& base = {}) {
    return [&, write_weights, base](const std::filesystem::path& folder) {
      const FoldedHead folded(model, anatomy.head, results.temperature.value_or(1),
                              data.task().output_scale());
      write_weights(folder);
      data.tokenizer->save(folder);
      write_purpose(folder, data.purpose, base);
    };
  };
  Export files{.report = report_html(results), .metrics = metrics_json(results)};
  files.write_model = writer([&](const std::filesystem::path& folder) {
    if (!lora) return model.save(folder);
    lora->merge();
    const auto unmerge = c10::make_scope_exit([&] { lora->unmerge(); });
    model.save(folder);
  });
  if (lora) {
    files.write_adapter =
        writer([&](const std::filesystem::path& folder) { save_adapter(*lora, arguments, folder); },
               arguments.model);
  }
  return files;
}

void announce(const Results& results, const Arguments& arguments) {
  const History& history = results.history;
  if (results.kept_step < history.steps()) {
    say("kept the weights of step " + grouped(results.kept_step) + ", which validated best");
  }
  const Metrics& metrics = results.scores.metrics;
  say((metrics.empty() ? "done" : results.split() + " " + describe(metrics, 2)) + " after " +
      counted(history.steps(), "step") + " in " + duration(history.train_seconds));
  say(std::string("wrote model/, ") + (arguments.lora ? "adapter/, " : "") +
      "metrics.json and report.html to " + arguments.out.string());
}

}  // namespace finetune
