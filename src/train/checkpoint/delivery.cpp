#include "train/checkpoint/delivery.h"

#include <algorithm>

#include "core/json.h"
#include "train/checkpoint/together.h"

namespace thaw::detail {
namespace {

Json contents_of(const StoredCheckpoint& checkpoint) {
  Json sizes;
  for (const auto& [name, file] : checkpoint.files()) sizes[name] = file.bytes().size();
  return {{"checksums", checkpoint.checksums()}, {"sizes", sizes}};
}

/// Rank 0's `bytes`, for the ranks that want them.
std::string receive(const Ranks& ranks, std::string_view bytes, size_t size, bool is_wanted) {
  constexpr size_t piece_bytes = size_t{64} << 20;
  std::string whole;
  if (is_wanted) whole.reserve(size);
  for (size_t first = 0; first < size; first += piece_bytes) {
    const auto pieces = ranks.all_gather(ranks.rank() == 0 ? bytes.substr(first, piece_bytes) : "");
    if (is_wanted) whole += pieces.front();
  }
  return whole;
}

}  // namespace

StoredCheckpoint open_on_all_ranks(std::string_view caller, const Ranks& ranks,
                                   const std::filesystem::path& path, const OwnState& own_state,
                                   std::optional<StoredCheckpoint> opened) {
  run_on_all_ranks(caller, ranks, [&] {
    try {
      if (!opened) opened.emplace(caller, path, own_state);
    } catch (const Error& error) {
      if (ranks.rank() == 0) throw;
      log(LogLevel::debug, error.what());
    }
  });
  const Json own = opened ? contents_of(*opened) : Json();
  std::string message;
  Json::to_msgpack(own, message);
  const Json first = Json::from_msgpack(ranks.all_gather(message).front());
  if (own.is_null() || own.at("checksums") != first.at("checksums")) opened.reset();
  const auto lacking = ranks.all_gather(opened ? "" : "lacks it");
  if (std::ranges::all_of(lacking, &std::string::empty)) return std::move(opened).value();

  std::map<std::string, Source> files;
  for (const auto& [name, size] : first.at("sizes").items()) {
    const std::string_view bytes = ranks.rank() == 0 ? opened.value().files().at(name).bytes() : "";
    files.emplace(name, Source::copy_of(receive(ranks, bytes, size, !opened),
                                        concat("rank 0's ", path / name)));
  }
  return opened ? std::move(*opened) : StoredCheckpoint(caller, path, own_state, std::move(files));
}

}  // namespace thaw::detail
