// The targets for safetensors files and their index, and for both forms of torch.save.
#include <cstring>

#include "formats/folder.h"
#include "formats/parsers.h"
#include "fuzz/targets.h"

namespace thaw::fuzz {
namespace {

using detail::FileKind;
using detail::Source;

/// libtorch is not instrumented, so a view that strays would go unseen there.
void check_views(const StateDict& tensors) {
  for (const auto& [_, tensor] : tensors) {
    if (tensor.numel() == 0 || tensor.layout() != at::kStrided) continue;
    int64_t last = tensor.storage_offset();
    for (int64_t i = 0; i < tensor.dim(); ++i) {
      require(tensor.stride(i) >= 0, "strides are not negative");
      last += (tensor.size(i) - 1) * tensor.stride(i);
    }
    const c10::Storage& storage = tensor.storage();
    require(tensor.storage_offset() >= 0 && last >= 0 &&
                static_cast<size_t>(last) < storage.nbytes() / tensor.itemsize(),
            "a view lies inside its storage");
    require(reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.itemsize() == 0,
            "a tensor is aligned");
    // The sanitizer watches memcmp, and so sees a storage that lies outside the file.
    const std::string copy(static_cast<const char*>(storage.data()), storage.nbytes());
    require(std::memcmp(copy.data(), storage.data(), copy.size()) == 0, "a storage can be read");
  }
}

bool run_weights_file(std::string_view bytes) try {
  const Source source = Source::copy_of(bytes, "input");
  switch (detail::identify(source)) {
    case FileKind::safetensors:
      check_views(detail::parse_safetensors(source));
      break;
    case FileKind::torch_save:
      check_views(detail::parse_torch_save(source, std::nullopt));
      break;
    case FileKind::json:
      for (const auto& [_, file] : detail::parse_shard_index(source)) {
        require(std::filesystem::path(file).filename() == file, "a shard stays in its folder");
      }
  }
  return true;
} catch (const Error&) {
  return false;
}

/// "H", a header, a line end and the data stand for a file, so that a header can change its length.
bool run_safetensors(std::string_view bytes) {
  const size_t line_end = bytes.find('\n');
  if (!bytes.starts_with('H') || line_end == bytes.npos) return run_weights_file(bytes);
  const uint64_t size = line_end - 1;
  std::string file(reinterpret_cast<const char*>(&size), sizeof size);
  return run_weights_file(file.append(bytes.substr(1, size)).append(bytes.substr(line_end + 1)));
}

std::vector<std::string> weights_fixtures(std::initializer_list<const char*> names) {
  std::vector<std::string> files;
  for (const char* name : names) {
    files.push_back(fixture_bytes(std::filesystem::path("weights_files") / name));
  }
  return files;
}

std::vector<std::string> safetensors_seeds() {
  auto seeds = weights_fixtures({"kinds.safetensors", "newer.safetensors", "forward.safetensors",
                                 "shards/model.safetensors.index.json"});
  seeds.emplace_back(R"(H{"__metadata__":{"thaw.aliases":"{\"b\":\"a\"}"},)"
                     R"("a":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]},)"
                     R"("c":{"dtype":"I64","shape":[0,3],"data_offsets":[4,4]}})"
                     "\nabcd");
  return seeds;
}

/// The legacy form has no offsets or lengths around its pickles, so mutations reach them whole.
std::vector<std::string> pickle_seeds() {
  return weights_fixtures({"kinds_legacy_2.pt", "kinds_legacy_4.pt", "checkpoint_legacy.pt",
                           "parameter_dict_legacy.pt", "bare_legacy.pt", "whole_model_legacy.pt"});
}

std::vector<std::string> zip_seeds() {
  return weights_fixtures({"bare.pt", "lists.pt", "newer.pt", "zip64.pt", "parameter_dict.pt",
                           "code_beside_tensor.pt", "deflated.pt"});
}

}  // namespace

const Target safetensors{run_safetensors, safetensors_seeds};
const Target pickle{run_weights_file, pickle_seeds};
const Target zip{run_weights_file, zip_seeds};

}  // namespace thaw::fuzz
