#include <map>
#include <set>

#include <thaw/formats/read.h>

#include "core/json.h"
#include "formats/entries.h"
#include "formats/folder.h"
#include "formats/parsers.h"
#include "formats/readers.h"

namespace thaw {
namespace {

using detail::FileKind;
using detail::quote;
using detail::Source;

StateDict select_key(const Source& source, StateDict tensors, const ReadOptions& options) {
  if (options.key.value_or("").empty()) return tensors;
  StateDict part = detail::entries_under(tensors, *options.key);
  if (part.empty()) {
    source.fail("has no tensor under ", quote(*options.key), ".",
                detail::suggest(*options.key, detail::leading_paths(tensors.names())));
  }
  return part;
}

/// Empty if the file is JSON, as the index of a set of shards is.
std::optional<StateDict> read_one_file(const std::filesystem::path& path,
                                       const ReadOptions& options) {
  // A file that is not for thaw's readers is known by its start, however large it is.
  const Source head = Source::open(path, /*map=*/false, 4096);
  const bool named_as_index = path.filename().string().ends_with(".index.json");
  const auto reader = detail::find_reader(options.format, head.bytes());
  if (reader && !named_as_index) return select_key(head, reader->read(path), options);

  const FileKind kind = detail::identify(head);
  if (kind == FileKind::json) return std::nullopt;
  const Source source = Source::open(path, options.map);
  const auto format =
      kind == FileKind::safetensors ? detail::safetensors_format : detail::torch_format;
  if (!options.format.empty() && options.format != format) {
    source.fail("is in the format ", quote(format), ", not ", quote(options.format), ".");
  }
  if (kind == FileKind::torch_save) return detail::parse_torch_save(source, options.key);
  return select_key(source, detail::parse_safetensors(source), options);
}

StateDict read_shards(const std::filesystem::path& folder, const Source& index,
                      const ReadOptions& options) {
  const auto homes = detail::parse_shard_index(index);
  std::set<std::string> files;
  for (const auto& [_, file] : homes) files.insert(file);

  ReadOptions whole = options;
  whole.key = "";
  StateDict tensors;
  for (const auto& file : files) {
    if (std::error_code error; !std::filesystem::exists(folder / file, error) && !error) {
      index.fail("names the shard ", quote(file), ", which is not beside it. Download or copy it.");
    }
    const auto shard = read_one_file(folder / file, whole);
    if (!shard) index.fail("names ", quote(file), " as a shard, but that is JSON.");
    for (const auto& [name, tensor] : *shard) {
      // The index need not list the further names of a tied tensor.
      const auto home = homes.find(name);
      if (home == homes.end() || home->second == file) tensors.set(name, tensor);
    }
    for (const auto& entry : shard->metadata()) {
      if (tensors.metadata().insert(entry).second &&
          shard->metadata().withheld.contains(entry.first)) {
        tensors.metadata().withheld.insert(entry);
      }
    }
  }
  for (const auto& [name, file] : homes) {
    if (!tensors.contains(name)) {
      index.fail("puts ", quote(name), " in ", quote(file), ", which does not hold it.");
    }
  }
  return select_key(index, std::move(tensors), options);
}

/// Tied tensors stay tied.
StateDict moved_to(const StateDict& tensors, c10::Device device) {
  StateDict result = tensors;
  std::map<detail::ViewIdentity, at::Tensor> moved;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined() || tensor.is_meta() || tensor.device() == device) continue;
    at::Tensor& copy = moved[detail::ViewIdentity(tensor)];
    try {
      if (!copy.defined()) copy = tensor.to(device);
    } catch (const c10::Error& error) {
      detail::fail(detail::reading, "cannot move ", quote(name), " to ", device, ": ",
                   error.what_without_backtrace());
    }
    result.set(name, copy);
  }
  return result;
}

}  // namespace

StateDict read_state_dict(const std::filesystem::path& path, const ReadOptions& options) {
  const auto file = detail::find_weights(path);
  auto tensors = read_one_file(file, options);
  if (!tensors) {
    const Source index = Source::open(file, /*map=*/false, detail::max_json_bytes + 1);
    tensors = read_shards(file.parent_path(), index, options);
  }
  return moved_to(*tensors, options.device);
}

}  // namespace thaw
