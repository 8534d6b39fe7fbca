#include <deque>
#include <map>
#include <set>

#include <thaw/exported/copy.h>

#include "compat/archive.h"
#include "core/files.h"
#include "core/messages.h"
#include "formats/export_archive.h"
#include "formats/zip.h"

namespace thaw {
namespace detail {
namespace {

constexpr auto copying = "copy_exported";

class ArchiveCopy {
 public:
  ArchiveCopy(const Source& source, const StateDict& weights) : source_(source), weights_(weights) {
    const StateDict originals = parse_export_archive(source).tensors;
    for (const auto& [name, tensor] : weights) {
      const at::Tensor* original = originals.find(name);
      if (original == nullptr) {
        fail(copying, source.label(), " has no tensor ", quote(name), ".",
             suggest(name, originals.names()));
      }
      if (tensor.dim() != original->dim() ||
          (tensor.dim() > 0 && tensor.sizes().slice(1) != original->sizes().slice(1))) {
        fail(copying, quote(name), " has the shape ", tensor.sizes(), ", and in ", source.label(),
             " ", original->sizes(), ". Only the number of rows may differ.");
      }
    }
    for (const auto& [name, entry] : read_zip_directory(source)) {
      if (entry.plain) entries_.emplace(name.substr(name.find('/') + 1), entry.bytes);
    }
    replace_tensors("data/weights/", "model_weights_config.json", "weight_");
    replace_tensors("data/constants/", "model_constants_config.json", "tensor_");
  }

  const std::map<std::string, std::string_view>& entries() const { return entries_; }

 private:
  void replace_tensors(const std::string& folder, const std::string& config, const char* prefix) {
    Json table = parse_json(copying, std::string(entries_.at(folder + config)), source_.label());
    // Entries that are alike are tied, so any one of their names replaces them all.
    std::map<std::string, Json> replaced;
    std::set<std::string> unused;
    for (size_t number = 0; const auto& [name, entry] : table.at("config").items()) {
      if (!weights_.contains(name) || replaced.contains(entry.dump())) continue;
      while (entries_.contains(concat(folder, prefix, number))) ++number;
      replaced[entry.dump()] = store(weights_.at(name), entry, folder, concat(prefix, number));
      unused.insert(entry.at("path_name").get<std::string>());
    }
    for (Json& entry : table.at("config")) {
      if (const auto found = replaced.find(entry.dump()); found != replaced.end()) {
        entry = found->second;
      }
      unused.erase(entry.at("path_name").get<std::string>());
    }
    for (const auto& name : unused) entries_.erase(folder + name);
    entries_[folder + config] = tables_.emplace_back(table.dump());
  }

  /// Returns `entry` as it is for the stored tensor.
  Json store(const at::Tensor& tensor, Json entry, const std::string& folder,
             const std::string& name) {
    Json& meta = entry.at("tensor_meta");
    const at::Tensor& values = tensors_.emplace_back(
        tensor.detach().to(at::kCPU, exported_dtype(meta.at("dtype"))).contiguous());
    entries_[folder + name] = {static_cast<const char*>(values.const_data_ptr()), values.nbytes()};
    for (int64_t dim = 0; dim < values.dim(); ++dim) {
      meta["sizes"][dim]["as_int"] = values.size(dim);
      meta["strides"][dim]["as_int"] = values.stride(dim);
    }
    meta["storage_offset"]["as_int"] = 0;
    entry["path_name"] = name;
    return entry;
  }

  const Source& source_;
  const StateDict& weights_;
  std::map<std::string, std::string_view> entries_;
  // What the new entries point into.
  std::deque<at::Tensor> tensors_;
  std::deque<std::string> tables_;
};

}  // namespace
}  // namespace detail

void copy_exported(const std::filesystem::path& from, const std::filesystem::path& to,
                   const StateDict& weights) try {
  const auto source = detail::Source::open(from, /*map=*/true);
  const detail::ArchiveCopy copy(source, weights);
  detail::AtomicFile file(detail::copying, to);
  detail::write_archive(copy.entries(), [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
} catch (const Error& error) {
  throw Error(detail::copying, error.cause());
} catch (const detail::Json::exception& error) {
  detail::fail(detail::copying, from, " is damaged: ", detail::printable(error.what()), ".");
}

}  // namespace thaw
