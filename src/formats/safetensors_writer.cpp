#include "formats/safetensors_writer.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/json.h"
#include "formats/entries.h"
#include "formats/parsers.h"

namespace thaw::detail {
namespace {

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

/// With its length in front. It is joined by hand to keep the order of the tensors.
std::string make_header(const Shard& shard, std::map<std::string, std::string> metadata) try {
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

}  // namespace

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

void serialize_shard(const Shard& shard, const StateDict::Metadata& metadata,
                     c10::function_ref<void(std::string_view)> write) {
  write(make_header(shard, metadata.shareable()));
  for (const auto& stored : shard) {
    const at::Tensor plain = stored.tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
    write({static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
  }
}

}  // namespace thaw::detail
