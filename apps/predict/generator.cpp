// A language model's continuation of each prompt.
#include <algorithm>
#include <set>

#include <ATen/ops/stack.h>

#include <thaw/core/device.h>
#include <thaw/exported/model.h>
#include <thaw/random/tracker.h>
#include <thaw/softmax/sample.h>

#include "batches.h"
#include "core/files.h"
#include "core/json.h"
#include "core/messages.h"
#include "predictor.h"

namespace finetune::predict {

namespace {

/// The tokenizer knows one, and a chat model's config lists more.
std::set<int64_t> end_ids(const Trained& trained, const Arguments& arguments) {
  std::set<int64_t> ids;
  if (const auto id = trained.tokenizer->end_id()) ids.insert(*id);
  for (const auto& folder : {arguments.model, trained.base}) {
    for (const char* name : {"config.json", "generation_config.json"}) {
      if (!thaw::detail::is_listed(folder / name)) continue;
      const auto config = thaw::detail::read_json("predict", folder / name);
      if (!config.contains("eos_token_id")) continue;
      for (const auto& id : config["eos_token_id"]) {
        if (id.is_number_integer()) ids.insert(id.get<int64_t>());
      }
    }
  }
  return ids;
}

/// One row of the input, while it grows.
struct Draft {
  thaw::text::StreamDecoder decoder;
  /// Its own, so that what it draws does not depend on the other rows.
  at::Generator random;
  bool is_cut;
  std::string text = {};
  int64_t tokens = 0;
  /// Empty until it ends.
  std::string_view ending = {};
};

class Generator final : public Predictor {
 public:
  Generator(const Trained& trained, const Arguments& arguments)
      : trained_(trained),
        arguments_(arguments),
        graph_(dynamic_cast<thaw::ExportedModelImpl&>(trained.model->module())),
        end_ids_(end_ids(trained, arguments)),
        most_new_(arguments.max_new_tokens.value_or(
            std::min<int64_t>(64, trained.anatomy.max_length / 2))),
        sampling_{.temperature =
                      arguments.temperature.value_or(arguments.top_k || arguments.top_p ? 1 : 0),
                  .top_k = arguments.top_k.value_or(0),
                  .top_p = arguments.top_p.value_or(1)} {
    if (most_new_ + std::ssize(trained.tokenizer->encode("").ids) >= trained.anatomy.max_length) {
      thaw::detail::fail("predict", "--max-new-tokens ", most_new_,
                         " leaves no room for a prompt: ", "a row has at most ",
                         trained.anatomy.max_length,
                         " tokens, by --max-length or by the model's limit.");
    }
    streams_.add("sample", arguments.seed);
  }

  size_t rows_at_once() const override { return static_cast<size_t>(limits().rows); }

  void predict(const std::vector<Example>& examples,
               std::vector<Prediction>& predictions) override {
    const int64_t limit = trained_.anatomy.max_length - most_new_;
    std::vector<Row> rows;
    std::vector<Draft> drafts;
    for (const Example& example : examples) {
      auto prompt = encode(example.text, limit + 1);
      const bool is_cut = std::ssize(prompt.ids) > limit;
      if (is_cut) prompt = encode(example.text, limit);
      rows.emplace_back(prompt);
      drafts.push_back({thaw::text::StreamDecoder(*trained_.tokenizer, prompt.ids),
                        streams_.generator_at("sample", {rows_seen_++}), is_cut});
    }
    for (const auto& batch : sort_into_batches(rows, limits())) grow(batch, rows, drafts);
    for (size_t i = 0; i < drafts.size(); ++i) {
      predictions[i]["continuation"] = std::move(drafts[i].text);
      predictions[i]["new_tokens"] = drafts[i].tokens;
      predictions[i]["ended_by"] = drafts[i].ending;
      if (drafts[i].is_cut) predictions[i]["truncated"] = true;
    }
  }

 private:
  /// Each step reads all the weights, so many rows are faster. The tokens bound the cache's memory.
  BatchLimits limits() const {
    return {arguments_.batch_size.value_or(128), arguments_.batch_size ? INT64_MAX : 12288,
            most_new_};
  }

  thaw::text::Encoding encode(const std::string& text, int64_t max_length) const {
    const auto& tokenizer = *trained_.tokenizer;
    auto prompt = tokenizer.encode(
        text, {.max_length = max_length, .truncation_side = thaw::text::Side::left});
    // Some tokenizers close every text, and nothing follows on that.
    while (prompt.ids.size() > 1 && prompt.special_tokens_mask[prompt.ids.size() - 1] == 1) {
      prompt.ids.pop_back();
    }
    if (prompt.ids.empty()) {
      prompt.ids = {tokenizer.find(tokenizer.special_tokens().bos).value_or(tokenizer.pad_id())};
    }
    return {.ids = std::move(prompt.ids)};
  }

  at::Tensor next_logits(const Tokens& tokens, thaw::KeyValueCache& cache) const {
    thaw::StateDict inputs{{"input_ids", tokens.ids}, {"attention_mask", tokens.mask}};
    if (std::ranges::count(graph_.input_names(), "token_type_ids") > 0) {
      inputs.insert("token_type_ids", tokens.types);
    }
    // A table may be padded with rows that are no tokens.
    return graph_.forward_last(inputs, "logits", cache).slice(1, 0, trained_.tokenizer->size());
  }

  at::Tensor choose(const at::Tensor& logits, std::span<const size_t> batch,
                    const std::vector<Draft>& drafts) const {
    if (sampling_.temperature == 0) return thaw::sample(logits, sampling_).cpu();
    std::vector<at::Tensor> drawn;
    thaw::SampleOptions options = sampling_;
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      options.random = drafts[batch[i]].random;
      drawn.push_back(thaw::sample(logits[i], options));
    }
    return at::stack(drawn).cpu();
  }

  void append(int64_t id, Draft& draft) const {
    const size_t searched = draft.text.size();
    if (end_ids_.contains(id)) {
      draft.ending = "end";
    } else {
      draft.text += draft.decoder.push(id);
      if (++draft.tokens == most_new_) draft.ending = "length";
    }
    if (!draft.ending.empty()) draft.text += draft.decoder.finish();
    const auto& stop = arguments_.stop;
    if (!stop) return;
    const size_t found = draft.text.find(*stop, searched - std::min(searched, stop->size()));
    if (found == std::string::npos) return;
    draft.text.resize(found);
    draft.ending = "stop";
  }

  void grow(std::vector<size_t> batch, std::vector<Row>& rows, std::vector<Draft>& drafts) const {
    thaw::KeyValueCache cache(rows[batch.front()].size() + most_new_);
    const auto is_open = [&](size_t row) { return drafts[row].ending.empty(); };
    while (!batch.empty()) {
      const at::Tensor ids =
          choose(next_logits(pad_batch(trained_, rows, batch), cache), batch, drafts);
      std::vector<int64_t> open;
      for (int64_t i = 0; i < std::ssize(batch); ++i) {
        const int64_t id = ids.data_ptr<int64_t>()[i];
        rows[batch[i]].ids.push_back(static_cast<int32_t>(id));
        if (is_open(batch[i])) append(id, drafts[batch[i]]);
        if (is_open(batch[i])) open.push_back(i);
      }
      // Dropping rows copies the cache, so a few that have ended ride along.
      if (8 * open.size() > 7 * batch.size()) continue;
      cache.keep_rows(open);
      std::erase_if(batch, std::not_fn(is_open));
    }
  }

  const Trained& trained_;
  const Arguments& arguments_;
  thaw::ExportedModelImpl& graph_;
  std::set<int64_t> end_ids_;
  int64_t most_new_;
  thaw::SampleOptions sampling_;
  thaw::RngTracker streams_;
  int64_t rows_seen_ = 0;
};

}  // namespace

std::unique_ptr<Predictor> make_generator(const Trained& trained, const Arguments& arguments) {
  return std::make_unique<Generator>(trained, arguments);
}

}  // namespace finetune::predict
