// write_safetensors: putting a file, or a set of shards, in the place of earlier weights.
#include <algorithm>
#include <iomanip>

#include <c10/util/ScopeExit.h>

#include <thaw/formats/safetensors.h>

#include "core/files.h"
#include "core/json.h"
#include "core/ownership.h"
#include "core/selection.h"
#include "formats/folder.h"
#include "formats/safetensors_writer.h"

namespace thaw {
namespace detail {
namespace {

namespace fs = std::filesystem;

StateDict::Metadata with_requested_values(StateDict::Metadata metadata,
                                          const std::optional<Selector>& requested) {
  if (!requested) return metadata;
  std::vector<std::string> names;
  for (const auto& [name, _] : metadata) names.push_back(name);
  for (const size_t i :
       Selection(names, "value").select(writing, *requested, Selection::Reach::covers)) {
    metadata.withheld.erase(names[i]);
  }
  return metadata;
}

void write_shard(const fs::path& path, const Shard& shard, const StateDict::Metadata& metadata,
                 const fs::path& like = {}) {
  AtomicFile file(writing, path, like);
  serialize_shard(shard, metadata, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

bool is_named_as_shard(std::string_view name) {
  const size_t of = name.rfind("-of-");
  return of != name.npos && name.ends_with(".safetensors") &&
         name.find_first_not_of("0123456789", of + 4) == name.rfind('.');
}

/// Nothing if the file is no index.
std::map<std::string, std::string> shards_named_by(const fs::path& index) try {
  return parse_shard_index(Source::open(index, /*map=*/true));
} catch (const Error&) {
  return {};
}

/// The weights under one name, among the other sets of shards in their folder.
class ShardSet {
 public:
  explicit ShardSet(const fs::path& path)
      : path_(path),
        folder_(fs::absolute(path).parent_path()),
        index_(index_path(path.filename())),
        lock_(writing, folder_, FolderLock::Span::one_write),
        files_(writing, folder_, concat(index_)),
        like_(path) {
    for (const fs::path name : list_folder(writing, folder_)) {
      if (name.native().find(".index.json") == std::string::npos) continue;
      for (const auto& [_, file] : shards_named_by(folder_ / name)) {
        // An index can also point at a file that has a life of its own.
        if (name == index_ && !is_named_as_shard(file)) continue;
        files_.record(file, concat(name));
        if (name == index_ && !is_listed(like_)) like_ = folder_ / file;
      }
    }
    if (!files_.owns(path.filename())) files_.record_own(path.filename());
    files_.check_replaceable(path.filename(), "Write under another name.");
  }

  void replace_with_one(const Shard& shard, const StateDict::Metadata& metadata) const {
    const bool had_index = !shards_named_by(folder_ / index_).empty();
    write_shard(path_, shard, metadata, like_);
    if (had_index) remove_file(folder_ / index_);
    remove_old_shards();
  }

  void replace_with(const std::vector<Shard>& shards, const StateDict::Metadata& metadata) const {
    writable_target(writing, path_);
    if (fs::is_symlink(path_)) {
      fail(writing, path_, " is a link, which shards cannot take the place of. Name its target.");
    }
    const auto names = free_names(shards.size());
    Ownership written(writing, folder_, concat(index_));
    auto undo = c10::make_scope_exit([&] {
      // Syncing can fail after the new index is in place, and then its shards must stay.
      const auto named = shards_named_by(folder_ / index_);
      if (named.empty() || std::ranges::count(names, named.begin()->second) == 0) discard(written);
    });
    Json shard_of = Json::object();
    int64_t total = 0;
    for (size_t i = 0; i < shards.size(); ++i) {
      written.record_own(names[i]);
      write_shard(folder_ / names[i], shards[i], metadata, like_);
      for (const auto& stored : shards[i]) {
        shard_of[stored.name] = names[i];
        total += stored.bytes();
      }
    }
    AtomicFile index(writing, folder_ / index_, like_);
    index.write(Json{{"metadata", {{"total_size", total}}}, {"weight_map", shard_of}}.dump(2) +
                "\n");
    index.commit();
    undo.release();
    remove_file(path_);  // Readers prefer a single file to an index.
    remove_old_shards();
  }

 private:
  /// The usual names, unless something has or needs one of those.
  std::vector<std::string> free_names(size_t count) const {
    const auto padded = [](size_t n) { return concat(std::setfill('0'), std::setw(5), n); };
    const auto name = path_.filename();
    for (std::string stem = name.extension() == ".safetensors" ? name.stem() : name;;
         stem += "-b") {
      std::vector<std::string> names;
      for (size_t i = 1; i <= count; ++i) {
        names.push_back(concat(stem, "-", padded(i), "-of-", padded(count), ".safetensors"));
      }
      if (std::ranges::all_of(names, [&](const auto& each) { return files_.is_free(each); })) {
        return names;
      }
    }
  }

  void remove_file(const fs::path& path) const {
    std::error_code error;
    if (fs::remove(path, error)) sync_folder(writing, folder_);
    if (error) fail_to(writing, "replace", path, error);
  }

  void remove_old_shards() const {
    Ownership old = files_;
    old.record(path_.filename(), "the new weights");
    discard(old);
  }

  /// The weights are whole either way.
  static void discard(const Ownership& shards) try {
    shards.remove_all();
  } catch (const Error& error) {
    log(LogLevel::warning, error.cause());
  }

  fs::path path_;
  fs::path folder_;
  fs::path index_;
  FolderLock lock_;
  Ownership files_;
  fs::path like_;  // A file of the old weights, whose permissions the new ones get.
};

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
  const auto metadata = with_requested_values(tensors.metadata(), options.include_values);
  const auto shards = plan_shards(tensors, options.max_shard_bytes);
  if (shards.size() > 1) {
    ShardSet(path).replace_with(shards, metadata);
  } else if (is_listed(index_path(path)) || is_named_as_shard(path.filename().native())) {
    ShardSet(path).replace_with_one(shards.front(), metadata);
  } else {
    write_shard(path, shards.front(), metadata);
  }
}

}  // namespace thaw
