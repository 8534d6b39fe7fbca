#include "data.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <thaw/core/device.h>
#include <thaw/random/state.h>
#include <thaw/train/sampler.h>

#include "core/messages.h"
#include "format.h"
#include "progress.h"
#include "tasks/defaults.h"

namespace finetune {

namespace {

Table read_aloud(const std::filesystem::path& file, const TableOptions& options) {
  Table table = read_table(file, options);
  say(describe(table));
  return table;
}

/// Frees each text as it goes.
std::vector<Sample> encode(Table table, const Data& data, int64_t max_length) {
  RowEncoder encoder{*data.tokenizer, max_length};
  std::vector<Sample> samples;
  samples.reserve(table.examples.size());
  for (auto& each : table.examples) {
    const Example example = std::move(each);
    data.task().encode(example, table, encoder, samples);
  }
  if (encoder.cut > 0) {
    say(thaw::detail::printable(table.file) + ": cut " + grouped(encoder.cut) + " of " +
        grouped(std::ssize(samples)) + " texts to " + std::to_string(max_length) +
        " tokens (see --max-length)");
  }
  return samples;
}

Rows shuffled(size_t size, uint64_t seed) {
  return thaw::ShuffleSampler(size, {.seed = seed}).batch(0, size);
}

/// The samples of each example.
std::vector<std::span<Sample>> by_example(std::vector<Sample>& samples) {
  std::vector<std::span<Sample>> examples;
  for (auto first = samples.begin(); first != samples.end();) {
    const auto end = std::find_if_not(first + 1, samples.end(), std::mem_fn(&Sample::continues));
    examples.emplace_back(std::exchange(first, end), end);
  }
  return examples;
}

int64_t count_held_out(const Arguments& arguments, size_t examples) {
  if (!arguments.validation.empty()) return 0;
  const auto size = static_cast<double>(examples);
  const auto most = static_cast<double>(defaults_of(arguments.table.task).validation_examples);
  const double share = arguments.validation_share.value_or(std::min(0.1, most / size));
  return std::llround(std::min(size * share, size - 1));
}

/// Holds out a random part of `all`, but never the last example of a class.
void split(std::vector<Sample> all, const Arguments& arguments, Data& data) {
  const auto examples = by_example(all);
  std::map<int32_t, int64_t> left;
  // Returns whether each of their classes is still left.
  const auto count = [&](std::span<const Sample> samples, int64_t change) {
    bool is_left = true;
    for (const auto& sample : samples) {
      for (const int32_t label : sample.classes) is_left = (left[label] += change) > 0 && is_left;
    }
    return is_left;
  };
  count(all, 1);
  int64_t wanted = count_held_out(arguments, examples.size());
  for (const size_t index : shuffled(examples.size(), thaw::derive_seed(arguments.seed, "split"))) {
    const bool held_out = wanted > 0 && count(examples[index], -1);
    if (wanted > 0 && !held_out) count(examples[index], 1);
    if (held_out) --wanted;
    auto& part = held_out ? data.validation : data.train;
    std::ranges::move(examples[index], std::back_inserter(part.samples));
  }
}

}  // namespace

int64_t Dataset::examples() const { return std::ranges::count(samples, false, &Sample::continues); }

int64_t Dataset::weight(std::span<const size_t> rows) const {
  int64_t sum = 0;
  for (const size_t row : rows) sum += task->weight(samples[row]);
  return sum;
}

Batch Dataset::batch(std::span<const size_t> rows) const {
  Batch batch{.weight = weight(rows)};
  std::vector<const Row*> texts;
  for (const size_t row : rows) {
    batch.samples.push_back(&samples[row]);
    texts.push_back(&samples[row].row);
  }
  batch.tokens = pad(texts, pad_id);
  const at::Tensor& ids = batch.tokens.ids;
  batch.targets = thaw::to_device(task->targets(batch.samples, ids.size(1)), ids.device());
  return batch;
}

std::vector<Rows> Dataset::pass(size_t batch_size, size_t limit) const {
  if (samples.empty()) return {};
  auto rows = shuffled(size(), 0);
  rows.resize(std::min(size(), limit));
  std::ranges::stable_sort(rows, {}, [&](size_t row) { return samples[row].row.size(); });
  return in_parts(rows, batch_size);
}

std::vector<Rows> in_parts(const Rows& rows, size_t size) {
  std::vector<Rows> parts((rows.size() + size - 1) / size);
  for (size_t i = 0; i < rows.size(); ++i) parts[i / size].push_back(rows[i]);
  return parts;
}

Base base_of(const Arguments& arguments) {
  return {arguments.model, arguments.from_scratch ? std::optional(arguments.seed) : std::nullopt};
}

Data load_data(const Arguments& arguments, const Anatomy& anatomy) {
  Table train = read_aloud(arguments.train, arguments.table);
  const std::shared_ptr<const Task> task = make_task(train, anatomy);
  Data data{.purpose = {train.task, task->labels(), train.text_column, train.pair_column},
            .tokenizer = load_tokenizer(arguments.model, train.task, anatomy)};
  data.train = data.validation = data.test = {task, data.tokenizer->pad_id()};

  split(encode(std::move(train), data, anatomy.max_length), arguments, data);
  const auto read = [&](const std::filesystem::path& file, Dataset& to) {
    if (file.empty()) return;
    to.samples = encode(read_aloud(file, arguments.table), data, anatomy.max_length);
  };
  read(arguments.validation, data.validation);
  read(arguments.test, data.test);
  if (data.validation.size() == 0 && (arguments.keeps_best || arguments.patience)) {
    throw std::runtime_error(
        "--keep best and --patience need validation examples, and there are none; give "
        "--validation, or a larger --validation-share");
  }

  const auto labels = std::ssize(task->labels());
  say((labels > 1 ? grouped(labels) + " labels; " : "") + grouped(data.train.examples()) +
      " training, " + grouped(data.validation.examples()) + " validation and " +
      counted(data.test.examples(), "test example"));
  return data;
}

}  // namespace finetune
