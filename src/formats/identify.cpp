// Not by libmagic, which knows no safetensors, legacy torch.save, GGUF or Git LFS pointer.
#include <algorithm>
#include <cctype>

#include "core/files.h"
#include "formats/parsers.h"

namespace thaw::detail {
namespace {

using namespace std::string_view_literals;

/// The start of the file as lower-case text, from its first visible character.
std::string leading_text(std::string_view bytes) {
  std::string text = decode_text(std::string(bytes.substr(0, 1024)));
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

bool is_ascii_text(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](unsigned char c) { return c >= '\t' && c < 0x7F; });
}

void refuse_other_formats(const Source& source) {
  const std::string_view bytes = source.bytes();
  if (bytes.starts_with("GGUF")) {
    source.fail("is a GGUF file. Use the model's safetensors file, or register a reader.");
  }
  if (bytes.starts_with("\x93NUMPY") || bytes.starts_with("\x89HDF")) {
    source.fail("is a NumPy or HDF5 file. Save the weights with safetensors or torch.save.");
  }
  if (bytes.starts_with("\x1F\x8B\x08") || bytes.starts_with("\x28\xB5\x2F\xFD") ||
      bytes.starts_with("\xFD\x37zXZ")) {
    source.fail("is compressed. Unpack it first.");
  }
  if (bytes.size() > 262 && bytes.substr(257, 5) == "ustar") {
    source.fail("is a tar archive. Unpack it, or if an early PyTorch wrote it, save it again.");
  }
}

}  // namespace

FileKind identify(const Source& source) {
  const std::string_view bytes = source.bytes();
  if (bytes.empty()) source.fail("is empty. Download or copy it again.");
  // The length of a safetensors header can start like anything else, but it ends in zeros.
  const bool small_length = bytes.size() > 8 && bytes.substr(4, 4) == "\0\0\0\0"sv;
  if (small_length && bytes[8] == '{') return FileKind::safetensors;
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6")) return FileKind::torch_save;
  if (bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5 && bytes[2] != 0) {
    return FileKind::torch_save;
  }
  refuse_other_formats(source);
  if (small_length && source.number_at<uint64_t>(0) > 0) return FileKind::safetensors;

  const std::string text = leading_text(bytes);
  if (text.starts_with("version https://git-lfs")) {
    source.fail("is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.");
  }
  if (text.starts_with('<') && text.find('>') != std::string::npos) {
    source.fail("is an HTML page, probably an error or a login page, not the weights. Download ",
                "the file again by its direct link, with your access token if it needs one.");
  }
  if (text.starts_with('{') || text.starts_with("//") || text.starts_with("/*")) {
    return FileKind::json;
  }
  if (bytes.size() <= 8) source.fail_cut_off();
  if (bytes[8] == '{' && !is_ascii_text(bytes.substr(0, 8))) return FileKind::safetensors;
  if (bytes.substr(0, 64).find_first_not_of('\0') == std::string_view::npos) {
    source.fail("starts with zeros, as an unfinished download does. Download or copy it again.");
  }
  const auto opening = bytes.substr(0, 60);  // A server's refusal is often plain text.
  source.fail("is neither a safetensors file nor a torch.save file (of pickle protocol 2 to 5).",
              is_ascii_text(opening) ? " It is text that starts " + quote(opening) + "." : "");
}

}  // namespace thaw::detail
