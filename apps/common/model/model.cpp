#include "model/model.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <thaw/text/tokenizer.h>

#include "core/files.h"
#include "core/messages.h"
#include "model/kinds.h"

namespace finetune {

namespace {

using thaw::detail::concat;
using thaw::detail::Json;

/// One word for a POSIX shell, which no program takes for a flag.
std::string shell_word(const std::filesystem::path& path) {
  std::string text = (path.native().starts_with('-') ? "./" : "") + path.native();
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("/._-+,:@").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? R"('\'')" : std::string(1, c);
  return word + "'";
}

[[noreturn]] void refuse_architecture(const std::filesystem::path& folder, TaskKind task,
                                      const std::filesystem::path& export_to) {
  const auto exported = shell_word(export_to);
  std::string advice = concat(
      folder, " has an architecture that is not built in. Export it, and give --model ", exported,
      ":\n  thaw-export ", shell_word(folder), " --task ", name_of(task), " --out ", exported);
  try {
    thaw::text::load_tokenizer(folder);
  } catch (const thaw::Error& error) {
    advice += "\nBut thaw cannot use its tokenizer: " + std::string(error.cause());
  }
  throw std::runtime_error(advice);
}

/// The other folders of a run are easily taken for its model.
void refuse_part_of_run(const std::filesystem::path& folder) {
  using thaw::detail::is_listed;
  if (is_listed(folder / "config.json")) return;
  if (is_listed(folder / "run.json")) {
    throw std::runtime_error(concat(folder, " is the folder of a run. Give --model ",
                                    folder / "model", " once that run has finished."));
  }
  if (is_listed(folder / "adapter_config.json")) {
    throw std::runtime_error(
        concat(folder, " is an adapter, and not a whole model. The model/ of ",
               "its run has it merged in; PEFT's merge_and_unload makes one."));
  }
}

bool is_encoder(const std::filesystem::path& folder) {
  const Json config = read_config(folder);
  if (!config.is_object() || config.value("is_decoder", Json()) == true) return false;
  return native::may_load(folder) || has_class(config, "ForMaskedLM");
}

}  // namespace

Json read_config(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(folder / "config.json", ignored)) return {};
  return thaw::detail::read_json("finetune", folder / "config.json");
}

bool has_class(const Json& config, std::string_view ending) {
  if (!config.contains("architectures")) return false;
  return std::ranges::any_of(config["architectures"], [&](const Json& name) {
    return name.is_string() && name.get<std::string>().ends_with(ending);
  });
}

std::vector<at::Tensor> Model::parameters() const {
  std::vector<at::Tensor> parameters = module().parameters();
  std::set<const void*> seen;
  std::erase_if(parameters, [&](const at::Tensor& parameter) {
    return !seen.insert(parameter.const_data_ptr()).second;
  });
  return parameters;
}

Anatomy describe_model(const Base& base, TaskKind task, int64_t max_length,
                       const std::filesystem::path& export_to) {
  refuse_part_of_run(base.folder);
  if (exported::is_in(base.folder)) return exported::describe(base, task, max_length);
  if (task == TaskKind::causal_lm) {
    if (is_encoder(base.folder)) {
      throw std::runtime_error(concat(
          base.folder, " is a bidirectional encoder, which would see the very tokens that it is ",
          "to predict. --task causal-lm needs a decoder, such as GPT-2 or Llama."));
    }
    if (read_config(base.folder).is_object()) refuse_architecture(base.folder, task, export_to);
  }
  if (!native::may_load(base.folder)) refuse_architecture(base.folder, task, export_to);
  return native::describe(base, max_length);
}

std::unique_ptr<Model> load_model(const Base& base, const Purpose& purpose) {
  return (exported::is_in(base.folder) ? exported::load : native::load)(base, purpose);
}

// A saved tokenizer keeps these settings, so that whoever uses it does as training did.
std::shared_ptr<thaw::text::Tokenizer> load_tokenizer(const std::filesystem::path& folder,
                                                      TaskKind task, const Anatomy& anatomy) {
  thaw::text::TokenizerOptions options{.max_length = anatomy.max_length,
                                       .add_prefix_space = task == TaskKind::tokens};
  auto tokenizer = thaw::text::load_tokenizer(folder, options);
  const int64_t pad_id = anatomy.pad_id.value_or(-1);
  if (pad_id < 0 || pad_id >= tokenizer->size()) return tokenizer;
  options.special_tokens.pad = tokenizer->id_to_token(pad_id);
  if (options.special_tokens.pad == tokenizer->special_tokens().pad) return tokenizer;
  return thaw::text::load_tokenizer(folder, options);
}

}  // namespace finetune
