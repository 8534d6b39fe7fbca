#include "data.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include <ATen/ops/tensor.h>

#include <thaw/random/state.h>
#include <thaw/train/sampler.h>

#include "format.h"
#include "progress.h"
#include "table/unicode.h"

namespace finetune {

namespace {

/// Whole numbers go first and by value, so that the labels 0 to 11 are the classes 0 to 11.
struct LabelOrder {
  bool operator()(const std::string& a, const std::string& b) const {
    const auto digits = [](const std::string& label) {
      return label.find_first_not_of("0123456789") == std::string::npos ? label.size() : SIZE_MAX;
    };
    return digits(a) != digits(b) ? digits(a) < digits(b) : a < b;
  }
};

using Classes = std::map<std::string, int64_t, LabelOrder>;

/// A long double, because a double would take long identifiers for one another.
std::optional<long double> as_number(const std::string& label) {
  long double value = 0;
  const char* first = label.data() + (label.starts_with('+') ? 1 : 0);
  const char* last = label.data() + label.size();
  const auto [end, error] = std::from_chars(first, last, value);
  if (error != std::errc() || end != last || !std::isfinite(value)) return std::nullopt;
  return value;
}

Classes find_classes(const std::vector<Example>& examples, const std::string& file) {
  Classes classes;
  std::map<std::string, const Example*> spellings;
  std::map<long double, const Example*> numbers;
  for (const auto& example : examples) {
    if (!classes.emplace(example.label, 0).second) continue;
    const auto* first = spellings.emplace(fold_case(example.label), &example).first->second;
    if (first != &example) {
      throw DataError(file, example.line,
                      "the label " + in_quotes(example.label) + " differs only in case from " +
                          in_quotes(first->label) + " on line " + std::to_string(first->line) +
                          "; spell them alike, or give them different names");
    }
    const auto number = as_number(example.label);
    if (!number) continue;
    first = numbers.emplace(*number, &example).first->second;
    if (first != &example) {
      throw DataError(file, example.line,
                      "the label " + in_quotes(example.label) + " is the same number as " +
                          in_quotes(first->label) + " on line " + std::to_string(first->line) +
                          "; spell them alike, or give them different names");
    }
  }
  if (classes.size() < 2) {
    throw DataError(
        file, 0,
        "every row has the label " + in_quotes(examples[0].label) + ", and a classifier needs two");
  }
  int64_t index = 0;
  for (auto& entry : classes) entry.second = index++;
  return classes;
}

Dataset encode(const std::vector<Example>& examples, const std::string& file,
               const Classes& classes,
               const std::shared_ptr<const thaw::text::Tokenizer>& tokenizer, int64_t max_length) {
  Dataset dataset{tokenizer};
  int64_t cut = 0;
  for (const auto& [text, label, line] : examples) {
    if (!classes.contains(label)) {
      throw DataError(file, line, "the label " + in_quotes(label) + " is not in the training file");
    }
    auto encoding = tokenizer->encode(text, {.max_length = max_length + 1});
    if (std::ssize(encoding.ids) > max_length) {
      encoding = tokenizer->encode(text, {.max_length = max_length});
      ++cut;
    }
    dataset.texts.push_back(std::move(encoding));
    dataset.labels.push_back(classes.at(label));
  }
  if (cut > 0) {
    say(file + ": cut " + grouped(cut) + " of " + grouped(std::ssize(examples)) + " texts to " +
        std::to_string(max_length) + " tokens (see --max-length)");
  }
  return dataset;
}

std::vector<size_t> shuffled(size_t size, uint64_t seed) {
  return thaw::ShuffleSampler(size, {.seed = seed}).batch(0, size);
}

/// Holds out a random part of `all`, but never the last example of a class.
void split(Dataset all, const Arguments& arguments, Data& data) {
  const auto size = static_cast<double>(all.size());
  const double wanted =
      std::round(size * arguments.validation_share.value_or(std::min(0.1, 500 / size)));
  std::map<int64_t, int64_t> left;
  for (const int64_t label : all.labels) ++left[label];
  data.train.tokenizer = data.validation.tokenizer = all.tokenizer;
  for (const size_t row : shuffled(all.size(), thaw::derive_seed(arguments.seed, "split"))) {
    const bool held_out =
        static_cast<double>(data.validation.size()) < wanted && --left[all.labels[row]] > 0;
    auto& part = held_out ? data.validation : data.train;
    part.texts.push_back(std::move(all.texts[row]));
    part.labels.push_back(all.labels[row]);
  }
}

}  // namespace

Batch Dataset::batch(std::span<const size_t> rows) const {
  std::vector<thaw::text::Encoding> encodings;
  std::vector<int64_t> classes;
  for (const size_t row : rows) {
    encodings.push_back(texts[row]);
    classes.push_back(labels[row]);
  }
  const auto tokens = tokenizer->pad(encodings, {.side = thaw::text::Side::right});
  return {{.input_ids = tokens.input_ids, .attention_mask = tokens.attention_mask},
          at::tensor(classes).to(tokens.input_ids.device())};
}

std::vector<std::vector<size_t>> Dataset::pass(size_t batch_size, size_t limit) const {
  if (texts.empty()) return {};
  auto rows = shuffled(size(), 0);
  rows.resize(std::min(size(), limit));
  std::ranges::stable_sort(rows, {}, [&](size_t row) { return texts[row].ids.size(); });
  std::vector<std::vector<size_t>> batches((rows.size() + batch_size - 1) / batch_size);
  for (size_t i = 0; i < rows.size(); ++i) batches[i / batch_size].push_back(rows[i]);
  return batches;
}

Data load_data(const Arguments& arguments, const thaw::text::EncoderConfig& config) {
  const auto train = read_examples(arguments.train, arguments.columns);
  const auto test = read_examples(arguments.test, arguments.columns);
  const auto classes = find_classes(train, arguments.train.string());

  // The exported tokenizer has this limit too, so that whoever uses it cuts texts as training did.
  const int64_t max_length = std::min(arguments.max_length, config.max_length());
  const auto tokenizer = thaw::text::load_tokenizer(arguments.model, {.max_length = max_length});

  Data data;
  for (const auto& entry : classes) data.label_names.push_back(entry.first);
  split(encode(train, arguments.train.string(), classes, tokenizer, max_length), arguments, data);
  data.test = encode(test, arguments.test.string(), classes, tokenizer, max_length);
  say(grouped(std::ssize(classes)) + " labels; " + grouped(std::ssize(data.train)) + " training, " +
      grouped(std::ssize(data.validation)) + " validation and " +
      counted(std::ssize(data.test), "test example"));
  return data;
}

}  // namespace finetune
