#include "text/inversion/sources.h"

#include <thaw/formats/read.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

struct OpenedSource {
  StateDict tensors;
  std::string stem;  // Empty for tensors in memory.
  std::string origin;
};

std::filesystem::path find_embedding_file(std::string_view caller,
                                          const std::filesystem::path& path,
                                          const text::InversionOptions& options) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    fail(caller, path, " does not exist. It must be a file or a folder on this machine.");
  }
  if (!std::filesystem::is_directory(path, error)) return path;
  std::vector<std::string> names = {std::string(default_embedding_file), "learned_embeds.bin"};
  if (!options.file_name.empty()) names = {options.file_name};
  const auto folder = options.subfolder.empty() ? path : path / options.subfolder;
  for (const std::string& name : names) {
    if (std::filesystem::is_regular_file(folder / name, error)) return folder / name;
  }
  fail(caller, folder, " has no file ", quote(names.front()),
       names.size() > 1 ? " or " + quote(names.back()) : "", ".");
}

OpenedSource open_source(std::string_view caller, const text::InversionSource& source,
                         const text::InversionOptions& options) {
  if (const auto* tensors = std::get_if<StateDict>(&source.value)) {
    return {.tensors = *tensors, .origin = "the embedding"};
  }
  const auto file = find_embedding_file(caller, std::get<0>(source.value), options);
  return {.tensors = read_state_dict(file, {.device = at::kCPU, .key = ""}),
          .stem = file.stem().string(),
          .origin = concat(file)};
}

/// The source's vectors, and its own token if it has one.
TokenEmbedding pick_embedding(std::string_view caller, const OpenedSource& source,
                              const std::string& part) {
  const StateDict& tensors = source.tensors;
  const auto named = [&](const std::string& token, const at::Tensor& vectors) {
    return TokenEmbedding{.token = token, .vectors = vectors, .origin = source.origin};
  };
  if (!part.empty()) {
    if (tensors.contains(part)) return named(source.stem, tensors.at(part));
    fail(caller, source.origin, " has no part ", quote(part), ".", suggest(part, tensors.names()));
  }
  if (const at::Tensor* vectors = tensors.find("string_to_param.*")) {
    const auto name = tensors.metadata().find("name");
    const bool has_name = name != tensors.metadata().end() && !name->second.empty();
    return named(has_name ? name->second : source.stem, *vectors);
  }
  if (const at::Tensor* vectors = tensors.find("emb_params")) return named(source.stem, *vectors);
  if (tensors.empty()) fail(caller, source.origin, " holds no tensor.");
  if (tensors.size() > 1) {
    fail(caller, source.origin, " holds several tensors: ", quote_list(tensors.names()), ". If ",
         "they are parts for several encoders, choose one with the option `part`.");
  }
  const auto& [key, vectors] = *tensors.begin();
  const bool is_layout = key == "clip_l" || key == "clip_g" || key.starts_with("string_to_param.");
  return named(is_layout ? source.stem : key, vectors);
}

at::Tensor as_rows(std::string_view caller, const TokenEmbedding& embedding) {
  const at::Tensor& vectors = embedding.vectors;
  if (!vectors.defined() || vectors.is_meta() || vectors.layout() != at::kStrided) {
    fail(caller, embedding.origin, " is not a dense tensor with values.");
  }
  if (!vectors.is_floating_point()) {
    fail(caller, embedding.origin, " holds ", vectors.scalar_type(),
         ", not floating-point values.");
  }
  if (vectors.dim() < 1 || vectors.dim() > 2 || vectors.numel() == 0) {
    fail(caller, embedding.origin, " has the shape ", vectors.sizes(), ", not [width] or ",
         "[vectors, width].");
  }
  if (vectors.dim() == 2 && vectors.size(0) > max_placeholder_vectors) {
    fail(caller, embedding.origin, " has ", vectors.size(0), " vectors; the limit is ",
         max_placeholder_vectors, ".");
  }
  return vectors.dim() == 1 ? vectors.detach().unsqueeze(0) : vectors.detach();
}

std::vector<TokenEmbedding> split_rows(std::string_view caller, const TokenEmbedding& whole,
                                       const std::vector<std::string>& tokens) {
  if (whole.vectors.size(0) != std::ssize(tokens)) {
    fail(caller, "there are ", tokens.size(), " tokens for the ", whole.vectors.size(0),
         " vectors of ", whole.origin, ". Give one token, or one for each vector.");
  }
  std::vector<TokenEmbedding> rows;
  rows.reserve(tokens.size());
  for (const std::string& token : tokens) {
    rows.push_back({token, whole.vectors.narrow(0, std::ssize(rows), 1), whole.origin});
  }
  return rows;
}

}  // namespace

std::vector<TokenEmbedding> read_embeddings(std::string_view caller,
                                            const std::vector<text::InversionSource>& sources,
                                            const text::InversionOptions& options) {
  if (sources.empty()) fail(caller, "there is nothing to load.");
  if (!options.token.empty() && !options.tokens.empty()) {
    fail(caller, "give the option `token` or `tokens`, not both.");
  }
  const auto tokens = options.token.empty() ? options.tokens : std::vector{options.token};

  std::vector<TokenEmbedding> embeddings;
  for (size_t i = 0; i < sources.size(); ++i) {
    const OpenedSource source = open_source(caller, sources[i], options);
    TokenEmbedding embedding = pick_embedding(caller, source, options.part);
    embedding.vectors = as_rows(caller, embedding);
    if (!tokens.empty() && tokens.size() != sources.size()) {
      if (sources.size() == 1 && source.tensors.contains("")) {
        return split_rows(caller, embedding, tokens);
      }
      fail(caller, "the number of tokens, ", tokens.size(), ", is not the number of sources, ",
           sources.size(), ".");
    }
    if (!tokens.empty() && !tokens[i].empty()) embedding.token = tokens[i];
    if (embedding.token.empty()) {
      fail(caller, source.origin, " names no token. Give one with the option `token`.");
    }
    embeddings.push_back(std::move(embedding));
  }
  return embeddings;
}

}  // namespace thaw::detail
