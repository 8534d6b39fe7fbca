#include "formats/readers.h"

#include <mutex>
#include <vector>

#include "formats/source.h"

namespace thaw {
namespace {

struct NamedReader {
  std::string name;
  StateDictReader reader;
};

/// The handles own the readers, so they may outlive this list when the program ends.
class ReaderRegistry {
 public:
  static ReaderRegistry& instance() {
    static ReaderRegistry registry;
    return registry;
  }

  /// Copies, the latest first.
  std::vector<NamedReader> readers() {
    const std::scoped_lock lock(mutex_);
    std::vector<NamedReader> result;
    for (const auto& entry : entries_) {
      if (const auto reader = entry.lock()) result.push_back(*reader);
    }
    return result;
  }

  /// False if the name is taken.
  bool add(const std::shared_ptr<const NamedReader>& reader) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.expired(); });
    for (const auto& entry : entries_) {
      if (const auto other = entry.lock(); other && other->name == reader->name) return false;
    }
    entries_.insert(entries_.begin(), reader);
    return true;
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<const NamedReader>> entries_;
};

bool is_built_in(std::string_view format) {
  return format == detail::safetensors_format || format == detail::torch_format;
}

}  // namespace

ReaderHandle register_reader(std::string name, StateDictReader reader) {
  constexpr std::string_view caller = "register_reader";
  if (name.empty() || !reader.read) detail::fail(caller, "a reader needs a name and a `read`.");
  const auto entry =
      std::make_shared<const NamedReader>(NamedReader{std::move(name), std::move(reader)});
  if (is_built_in(entry->name) || !ReaderRegistry::instance().add(entry)) {
    detail::fail(caller, "a reader is already named ", detail::quote(entry->name), ".");
  }
  ReaderHandle handle;
  handle.registration_ = entry;
  return handle;
}

std::optional<StateDictReader> detail::find_reader(std::string_view format, std::string_view head) {
  if (is_built_in(format)) return std::nullopt;
  std::vector<std::string> names{std::string(safetensors_format), std::string(torch_format)};
  for (auto& [name, reader] : ReaderRegistry::instance().readers()) {
    if (format.empty() ? reader.recognizes && reader.recognizes(head) : name == format) {
      return std::move(reader);
    }
    names.push_back(name);
  }
  if (format.empty()) return std::nullopt;
  fail(reading, "no reader is named ", quote(format), ".", suggest(format, names));
}

}  // namespace thaw
