#include <algorithm>
#include <iomanip>
#include <map>
#include <set>
#include <tuple>

#include <c10/util/ScopeExit.h>

#include <thaw/formats/safetensors.h>

#include "core/files.h"
#include "core/json.h"
#include "formats/bounds.h"
#include "formats/dtypes.h"
#include "formats/entries.h"
#include "formats/folder.h"
#include "formats/parsers.h"

namespace thaw {
namespace detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view writing = "write_safetensors";

struct StoredTensor {
  std::string name;
  at::Tensor tensor;
  const DtypeNames* dtype;
  std::vector<std::string> aliases;

  int64_t bytes() const { return tensor.numel() * tensor.element_size(); }
};

using Shard = std::vector<StoredTensor>;

const DtypeNames* storable_dtype(const std::string& name, const at::Tensor& tensor) {
  if (name == metadata_key) fail(writing, "the format reserves the name ", quote(name), ".");
  if (!tensor.defined() || tensor.is_meta()) fail(writing, quote(name), " holds no data.");
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    fail(writing, quote(name), " is not a dense tensor. Call to_dense() on it.");
  }
  if (!count_elements(tensor.sizes())) {
    fail(writing, quote(name), " is too large, or has more than ", max_dimensions, " dimensions.");
  }
  const DtypeNames* dtype = find_dtype(tensor.scalar_type());
  if (dtype == nullptr || dtype->safetensors.empty()) {
    fail(writing, quote(name), " is ", tensor.scalar_type(), ", which the format cannot hold.");
  }
  return dtype;
}

std::vector<Shard> plan_shards(const StateDict& tensors, int64_t max_bytes) {
  std::vector<Shard> shards(1);
  std::map<ViewIdentity, std::pair<size_t, size_t>> places;
  int64_t filled = 0;
  for (const auto& [name, tensor] : tensors) {
    StoredTensor stored{name, tensor, storable_dtype(name, tensor)};
    const auto [place, is_new] = places.try_emplace(ViewIdentity(tensor));
    if (!is_new && tensor.numel() > 0) {
      shards[place->second.first][place->second.second].aliases.push_back(name);
      continue;
    }
    if (max_bytes > 0 && filled > 0 && stored.bytes() > max_bytes - filled) {
      shards.emplace_back();
      filled = 0;
    }
    filled += stored.bytes();
    place->second = {shards.size() - 1, shards.back().size()};
    shards.back().push_back(std::move(stored));
  }
  for (Shard& shard : shards) {
    std::ranges::sort(shard, {}, [](const auto& item) { return std::tie(item.dtype, item.name); });
  }
  return shards;
}

/// With its length in front. It is joined by hand to keep the order of the tensors.
std::string make_header(const Shard& shard, StateDict::Metadata metadata) try {
  Json aliases = Json::object();
  std::string entries;
  int64_t offset = 0;
  for (const auto& stored : shard) {
    for (const auto& alias : stored.aliases) aliases[alias] = stored.name;
    const Json offsets = Json::array({offset, offset + stored.bytes()});
    entries += "," + Json(stored.name).dump() + R"(:{"dtype":)" +
               Json(stored.dtype->safetensors).dump() + R"(,"shape":)" +
               Json(stored.tensor.sizes().vec()).dump() + R"(,"data_offsets":)" + offsets.dump() +
               "}";
    offset += stored.bytes();
  }
  metadata.try_emplace("format", "pt");
  metadata.erase(std::string(aliases_key));
  if (!aliases.empty()) metadata.emplace(aliases_key, aliases.dump());

  std::string header = concat("{\"", metadata_key, "\":", Json(metadata).dump(), entries, "}");
  header.append((8 - header.size() % 8) % 8, ' ');
  const uint64_t size = header.size();
  if (size > max_header_bytes) {
    fail(writing, "the names and metadata take ", with_commas(static_cast<int64_t>(size)),
         " bytes; the limit is ", with_commas(max_header_bytes), ".");
  }
  return header.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
} catch (const Json::type_error&) {
  fail(writing, "a name or the metadata holds text that is not UTF-8.");
}

void write_shard(const fs::path& path, const Shard& shard, const StateDict::Metadata& metadata) {
  const std::string header = make_header(shard, metadata);
  AtomicFile file(writing, path);
  file.write(header);
  for (const auto& stored : shard) {
    const at::Tensor plain = stored.tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
    file.write({static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
  }
  file.commit();
}

/// The shards that an earlier write to `path` left.
std::set<std::string> current_shards(const fs::path& path) {
  std::set<std::string> files;
  std::error_code ignored;
  if (!fs::exists(index_path(path), ignored)) return files;
  try {
    for (const auto& [_, file] : parse_shard_index(Source::open(index_path(path), false))) {
      if (file.starts_with(path.stem().string() + "-")) files.insert(file);
    }
  } catch (const Error& error) {
    log(LogLevel::debug, "Replacing an index that cannot be read. ", error.what());
  }
  return files;
}

/// The usual names, unless the weights that are being replaced still need those.
std::vector<std::string> name_shards(const fs::path& path, size_t count,
                                     const std::set<std::string>& taken) {
  const auto padded = [](size_t number) { return concat(std::setfill('0'), std::setw(5), number); };
  for (std::string stem = path.stem().string();; stem += "-b") {
    std::vector<std::string> files;
    for (size_t i = 1; i <= count; ++i) {
      files.push_back(concat(stem, "-", padded(i), "-of-", padded(count), ".safetensors"));
    }
    if (std::ranges::none_of(files, [&](const auto& file) { return taken.contains(file); })) {
      return files;
    }
  }
}

void write_sharded(const fs::path& path, const std::vector<Shard>& shards,
                   const StateDict::Metadata& metadata, const std::set<std::string>& taken) {
  const fs::path folder = fs::absolute(path).parent_path();
  const auto files = name_shards(path, shards.size(), taken);
  std::error_code error;
  size_t written = 0;
  auto undo = c10::make_scope_exit([&] {
    // Syncing can fail after the new index is in place, and then its shards must stay.
    if (current_shards(path).contains(files.front())) return;
    for (size_t i = 0; i < written; ++i) fs::remove(folder / files[i], error);
  });
  Json homes = Json::object();
  int64_t total = 0;
  for (; written < shards.size(); ++written) {
    write_shard(folder / files[written], shards[written], metadata);
    for (const auto& stored : shards[written]) {
      homes[stored.name] = files[written];
      total += stored.bytes();
    }
  }
  write_json(writing, index_path(path),
             {{"metadata", {{"total_size", total}}}, {"weight_map", std::move(homes)}});
  undo.release();
  // Readers prefer a single file to an index, so an old one must go.
  if (fs::remove(path, error)) sync_folder(writing, folder);
  if (error) fail(writing, "cannot replace ", path, ": ", error.message(), ".");
}

}  // namespace
}  // namespace detail

void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const WriteOptions& options) {
  using namespace detail;
  std::error_code ignored;
  if (options.max_shard_bytes < 0) {
    fail(writing, "max_shard_bytes is ", options.max_shard_bytes, "; it must not be negative.");
  }
  if (!path.has_filename() || std::filesystem::is_directory(path, ignored)) {
    fail(writing, path, " is a folder. Name a file, such as ", path / "model.safetensors", ".");
  }
  const auto shards = plan_shards(tensors, options.max_shard_bytes);
  const auto old_shards = current_shards(path);
  if (shards.size() == 1) {
    write_shard(path, shards.front(), tensors.metadata());
    if (!old_shards.empty()) std::filesystem::remove(index_path(path), ignored);
  } else {
    write_sharded(path, shards, tensors.metadata(), old_shards);
  }
  for (const auto& file : old_shards) std::filesystem::remove(path.parent_path() / file, ignored);
}

}  // namespace thaw
