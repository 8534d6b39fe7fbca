#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include <c10/util/Synchronized.h>

#include <thaw/formats/read.h>

#include "core/files.h"
#include "core/json.h"
#include "formats/entries.h"
#include "formats/folder.h"
#include "formats/parsers.h"
#include "formats/source.h"

namespace thaw {
namespace {

using detail::FileKind;
using detail::quote;
using detail::select_key;
using detail::Source;

constexpr std::string_view safetensors_format = "safetensors";
constexpr std::string_view torch_format = "torch";

bool is_built_in(std::string_view format) {
  return format == safetensors_format || format == torch_format;
}

struct NamedReader {
  std::string name;
  StateDictReader reader;
};

/// The latest first. The handles own the readers, so they may outlive this list when the program
/// ends.
using Readers = std::vector<std::weak_ptr<const NamedReader>>;

c10::Synchronized<Readers>& registered_readers() {
  static c10::Synchronized<Readers> readers;
  return readers;
}

/// The reader that `format` names or, if that is empty, one that recognises `head`. Empty if
/// thaw's own readers should be used. An unknown name is an error.
std::optional<StateDictReader> find_reader(std::string_view format, std::string_view head) {
  if (is_built_in(format)) return std::nullopt;
  std::vector<std::string> names{std::string(safetensors_format), std::string(torch_format)};
  for (const auto& entry : registered_readers().withLock([](const Readers& all) { return all; })) {
    const auto named = entry.lock();
    if (!named) continue;
    const auto& [name, reader] = *named;
    if (format.empty() ? reader.recognizes && reader.recognizes(head) : name == format) {
      return reader;
    }
    names.push_back(name);
  }
  if (format.empty()) return std::nullopt;
  detail::fail(detail::reading, "no reader is named ", quote(format), ".",
               detail::suggest(format, names));
}

/// With those of the files that it is continued in, as a checkpoint's model is with its frozen
/// weights.
StateDict read_safetensors(const std::filesystem::path& path, const Source& source, bool map) {
  StateDict tensors = detail::parse_safetensors(source);
  const auto text = tensors.metadata().extract(std::string(detail::continued_key));
  if (text.empty()) return tensors;
  const auto files =
      detail::parse_json(detail::reading, text.mapped(), "the list of files in " + source.label());
  std::set<std::string> seen;
  for (const auto& entry : files) {
    const std::string file = entry.is_string() ? entry.get<std::string>() : "";
    if (!detail::is_plain_file_name(file) || !seen.insert(file).second) {
      source.fail_damaged("its list of further files is not valid");
    }
    std::error_code error;
    auto beside = path.parent_path() / file;
    if (!exists(beside, error)) beside = canonical(path, error).parent_path() / file;  // A link.
    if (!exists(beside, error) && !error) {
      source.fail("is continued in ", quote(file),
                  ", which is not beside it. Copy the whole folder.");
    }
    for (const auto& [name, tensor] : detail::parse_safetensors(Source::open(beside, map))) {
      tensors.set(name, tensor);
    }
  }
  return tensors;
}

/// Empty if the file is JSON, as the index of a set of shards is.
std::optional<StateDict> read_one_file(const std::filesystem::path& path,
                                       const ReadOptions& options) {
  // A file that is not for thaw's readers is known by its start, however large it is.
  const Source head = Source::open(path, /*map=*/false, 4096);
  const bool named_as_index = path.filename().string().ends_with(".index.json");
  const auto reader = find_reader(options.format, head.bytes());
  if (reader && !named_as_index) return select_key(head, reader->read(path), options.key);

  const FileKind kind = detail::identify(head);
  if (kind == FileKind::json) return std::nullopt;
  const Source source = Source::open(path, options.map);
  const auto format = kind == FileKind::safetensors ? safetensors_format : torch_format;
  if (!options.format.empty() && options.format != format) {
    source.fail("is in the format ", quote(format), ", not ", quote(options.format), ".");
  }
  if (kind == FileKind::torch_save) return detail::parse_torch_save(source, options.key);
  return select_key(source, read_safetensors(path, source, options.map), options.key);
}

StateDict read_shards(const std::filesystem::path& folder, const Source& index,
                      const ReadOptions& options) {
  const auto shard_of = detail::parse_shard_index(index);
  std::set<std::string> files;
  for (const auto& [_, file] : shard_of) files.insert(file);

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
      const auto listed = shard_of.find(name);
      if (listed == shard_of.end() || listed->second == file) tensors.set(name, tensor);
    }
    for (const auto& entry : shard->metadata()) {
      if (tensors.metadata().insert(entry).second &&
          shard->metadata().withheld.contains(entry.first)) {
        tensors.metadata().withheld.insert(entry);
      }
    }
  }
  for (const auto& [name, file] : shard_of) {
    if (!tensors.contains(name)) {
      index.fail("puts ", quote(name), " in ", quote(file), ", which does not hold it.");
    }
  }
  return select_key(index, std::move(tensors), options.key);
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

ReaderHandle register_reader(std::string name, StateDictReader reader) {
  constexpr std::string_view caller = "register_reader";
  if (name.empty() || !reader.read) detail::fail(caller, "a reader needs a name and a `read`.");
  const auto entry =
      std::make_shared<const NamedReader>(NamedReader{std::move(name), std::move(reader)});
  registered_readers().withLock([&](Readers& all) {
    std::erase_if(all, [](const auto& other) { return other.expired(); });
    const auto has_its_name = [&](const auto& weak) {
      const auto other = weak.lock();
      return other && other->name == entry->name;
    };
    if (is_built_in(entry->name) || std::ranges::any_of(all, has_its_name)) {
      detail::fail(caller, "a reader is already named ", quote(entry->name), ".");
    }
    all.insert(all.begin(), entry);
  });
  ReaderHandle handle;
  handle.registration_ = entry;
  return handle;
}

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
