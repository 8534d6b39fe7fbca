// Writing a tokenizer as transformers 4 and 5 both read it.
#include <algorithm>
#include <list>

#include <thaw/text/tokenizer.h>

#include "core/files.h"
#include "text/tokenizer/folder.h"
#include "text/tokenizer/state.h"
#include "text/tokenizer/vocabulary_access.h"

namespace thaw::detail::tokenizing {
namespace {

Json describe_token(const AddedToken& token) {
  return {{"content", token.content},       {"single_word", token.single_word},
          {"lstrip", token.lstrip},         {"rstrip", token.rstrip},
          {"normalized", token.normalized}, {"special", token.special}};
}

Json describe_settings(const TokenizerState& state) {
  const TokenizerState::Settings& settings = state.settings;
  const auto side_name = [](text::Side side) {
    return side == text::Side::left ? "left" : "right";
  };
  Json config = settings.config;
  config["padding_side"] = side_name(settings.padding_side);
  config["truncation_side"] = side_name(settings.truncation_side);
  if (settings.max_length) config["model_max_length"] = *settings.max_length;
  for (const auto [key, role] : token_roles) {
    const std::string& token = settings.special_tokens.*role;
    config[key] = token.empty() ? Json() : Json(token);
  }
  config["added_tokens_decoder"] = Json::object();
  for (const AddedToken& token : state.added()) {
    config["added_tokens_decoder"][std::to_string(token.id)] = describe_token(token);
    if (token.special && !has_role(settings.special_tokens, token.content)) {
      config["additional_special_tokens"].push_back(token.content);
    }
  }
  return config;
}

Json describe_pipeline(const TokenizerState& state) {
  const std::optional<int64_t> unk = state.settings.unk_id;
  Json description = state.pipeline().stages();
  description.update(Json{{"version", "1.0"},
                          {"truncation", nullptr},
                          {"padding", nullptr},
                          {"added_tokens", Json::array()}});
  description["model"] =
      state.model().describe(unk ? state.token(*unk) : state.model().unk_token());
  description["post_processor"] =
      state.settings.frame.describe([&](int64_t id) { return state.token(id); });
  std::vector<AddedToken> added = state.added();
  std::ranges::sort(added, {}, &AddedToken::id);
  for (const AddedToken& token : added) {
    description["added_tokens"].emplace_back(describe_token(token))["id"] = token.id;
  }
  return description;
}

}  // namespace
}  // namespace thaw::detail::tokenizing

namespace thaw::text {

std::vector<std::filesystem::path> Tokenizer::save(const std::filesystem::path& folder,
                                                   std::string_view prefix) const {
  constexpr std::string_view caller = "text::Tokenizer::save";
  detail::Json config = tokenizing::describe_settings(*state_);
  if (!placeholders().empty()) config[detail::placeholders_key] = placeholders();

  // No file takes its place before all are written.
  std::vector<std::filesystem::path> paths;
  std::list<detail::AtomicFile> files;
  const auto write = [&](std::string_view name, std::string_view bytes) {
    paths.push_back(folder / tokenizing::prefixed_name(caller, prefix, name));
    files.emplace_back(caller, paths.back()).write(bytes);
  };
  if (state_->settings.has_class) {
    for (const auto& [name, bytes] : state_->model().files()) write(name, bytes);
  }
  write(tokenizing::tokenizer_json_name, tokenizing::describe_pipeline(*state_).dump() + "\n");
  write(tokenizing::tokenizer_config_name, config.dump(2) + "\n");
  for (detail::AtomicFile& file : files) file.sync();
  for (detail::AtomicFile& file : files) file.commit();
  return paths;
}

}  // namespace thaw::text
