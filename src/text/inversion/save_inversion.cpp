// Writing a placeholder in diffusers' layout: one tensor, named by the token.
#include <thaw/formats/safetensors.h>
#include <thaw/text/textual_inversion.h>

#include "core/messages.h"
#include "text/inversion/placeholders.h"
#include "text/inversion/sources.h"

namespace thaw::text {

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
  write_safetensors(file, {{token, table.weight().detach().narrow(0, first, count)}});
  return file;
}

}  // namespace thaw::text
