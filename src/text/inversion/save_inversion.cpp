// Writing a placeholder in diffusers' layout: one tensor, named by the token.
#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/text/textual_inversion.h>

#include "core/messages.h"
#include "core/ownership.h"
#include "text/inversion/sources.h"
#include "text/inversion/table.h"

namespace thaw::text {
namespace {

std::string token_writer(const std::string& token, int64_t width) {
  return detail::concat("the token ", detail::quote(token), " of width ", width);
}

/// A file may be replaced, or hidden from the loader, only by a later state of the token in it.
void check_same_token(std::string_view caller, const std::filesystem::path& file,
                      const std::string& writer) {
  detail::Ownership files(caller, file.parent_path(), writer);
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored) ||
                               std::filesystem::is_empty(file, ignored)) {
    return;
  }
  try {
    for (const auto& [name, rows] :
         read_state_dict(file, {.device = at::kCPU, .key = "", .map = true})) {
      files.record(file.filename(), token_writer(name, rows.dim() > 0 ? rows.size(-1) : 0));
    }
  } catch (const Error& error) {  // Then it is nobody's.
    detail::log(LogLevel::debug, error.what());
  }
  files.check_replaceable(file.filename(), "Give each token a file or a folder of its own.");
}

}  // namespace

std::filesystem::path save_textual_inversion(const std::filesystem::path& path,
                                             const Vocabulary& tokenizer, const ModuleRef& encoder,
                                             const PlaceholderSelection& selection) {
  constexpr std::string_view caller = "text::save_textual_inversion";
  const detail::EmbeddingTable table(caller, encoder, selection.table);
  const auto selected = detail::select_placeholders(caller, tokenizer, table, selection.tokens);
  if (selected.size() != 1) {
    detail::fail(caller, "a file holds one placeholder, and there are ", selected.size(), ".",
                 selected.empty() ? "" : " Choose one with `tokens`.");
  }
  const auto extension = path.extension();
  if (extension == ".bin" || extension == ".pt" || extension == ".pth") {
    detail::fail(caller, "diffusers would take ", path, " for a torch.save file. End the name in ",
                 "\".safetensors\".");
  }
  auto file = extension == ".safetensors" ? path : path / detail::default_embedding_file;
  const auto& [token, first, count] = selected.front();
  const auto folder = std::filesystem::absolute(file).parent_path();
  const detail::FolderLock lock(caller, folder, detail::FolderLock::Span::one_write);
  const auto writer = token_writer(token, table.weight().size(1));
  check_same_token(caller, file, writer);
  if (file.filename() == detail::default_embedding_file) {
    check_same_token(caller, folder / "learned_embeds.bin", writer);
  }
  write_safetensors(file, {{token, table.weight().detach().narrow(0, first, count)}});
  return file;
}

}  // namespace thaw::text
