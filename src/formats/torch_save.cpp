// The two containers that torch.save puts around a pickle and its storages. torch.jit.save and
// C++'s torch::save use the first too, and add code, which is not read.
#include <algorithm>
#include <map>
#include <string_view>

#include <zlib.h>

#include "formats/parsers.h"
#include "formats/source.h"
#include "formats/torch_flatten.h"

namespace thaw::detail {
namespace {

using namespace std::string_view_literals;

// It uses little of the zip format: entries stored without compression, and ZIP64.
// The offsets of fields are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr uint64_t end_record_bytes = 22;
constexpr uint64_t zip64_locator_bytes = 20;
constexpr uint64_t directory_record_bytes = 46;
constexpr uint64_t local_header_bytes = 30;

bool has_signature(const Source& source, uint64_t offset, std::string_view signature) {
  return offset < source.bytes().size() && source.bytes().substr(offset).starts_with(signature);
}

struct ZipDirectory {
  uint64_t offset;
  uint64_t count;
};

ZipDirectory locate_directory(const Source& source) {
  const std::string_view bytes = source.bytes();
  // Only a comment, of up to 65,535 bytes, can follow the end record.
  const size_t tail = bytes.size() - std::min<size_t>(bytes.size(), end_record_bytes + UINT16_MAX);
  const size_t found = bytes.substr(tail).rfind("PK\5\6");
  if (found == bytes.npos) source.fail_cut_off(", before the directory of its zip archive");
  const uint64_t end = tail + found;
  source.slice(end, end_record_bytes);

  if (end >= zip64_locator_bytes && has_signature(source, end - zip64_locator_bytes, "PK\6\7")) {
    const auto end64 = source.number_at<uint64_t>(end - zip64_locator_bytes + 8);
    if (!has_signature(source, end64, "PK\6\6")) source.fail_damaged("it has no ZIP64 end record");
    return {source.number_at<uint64_t>(end64 + 48), source.number_at<uint64_t>(end64 + 32)};
  }
  return {source.number_at<uint32_t>(end + 16), source.number_at<uint16_t>(end + 10)};
}

/// Replaces each saturated field by its value in the ZIP64 block among the extra blocks.
void widen_fields(const Source& source, uint64_t block, uint64_t end,
                  std::initializer_list<uint64_t*> fields) {
  while (block + 4 <= end && source.number_at<uint16_t>(block) != 1) {
    block += 4 + source.number_at<uint16_t>(block + 2);
  }
  uint64_t position = block + 4;
  for (uint64_t* field : fields) {
    if (*field != UINT32_MAX || position + 8 > end) continue;
    *field = source.number_at<uint64_t>(position);
    position += 8;
  }
}

struct ZipEntry {
  std::string_view bytes;
  /// False if `bytes` are compressed or encrypted.
  bool plain;
};

/// The entries by name, checked against their CRCs. Names and bytes point into `source`.
std::map<std::string_view, ZipEntry> read_zip_directory(const Source& source) {
  const auto u16 = [&](uint64_t offset) -> uint64_t { return source.number_at<uint16_t>(offset); };
  const auto u32 = [&](uint64_t offset) -> uint64_t { return source.number_at<uint32_t>(offset); };
  auto [record, count] = locate_directory(source);
  std::map<std::string_view, ZipEntry> entries;
  uint64_t unclaimed = source.bytes().size();
  for (; count > 0; --count) {
    if (!has_signature(source, record, "PK\1\2")) {
      source.fail_damaged("the directory of its zip archive is broken");
    }
    const auto name = source.slice(record + directory_record_bytes, u16(record + 28));
    const uint64_t extra = record + directory_record_bytes + name.size();
    const uint64_t extra_end = extra + u16(record + 30);
    uint64_t stored_size = u32(record + 20);
    uint64_t size = u32(record + 24);
    uint64_t header = u32(record + 42);
    widen_fields(source, extra, extra_end, {&size, &stored_size, &header});

    if (!has_signature(source, header, "PK\3\4")) {
      source.fail_damaged("the zip entry ", quote(name), " is not where the directory says");
    }
    if (stored_size > unclaimed) source.fail_damaged("its zip entries are larger than the file");
    unclaimed -= stored_size;
    const uint64_t start = header + local_header_bytes + u16(header + 26) + u16(header + 28);
    const bool plain = (u16(record + 8) & 1) == 0 && u16(record + 10) == 0;
    const std::string_view bytes = source.slice(start, stored_size);
    // torch.save writes 0 where it was told to compute no checksums.
    if (const uint64_t crc = u32(record + 16);
        plain && crc != 0 &&
        crc != crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size())) {
      source.fail_damaged("the zip entry ", quote(name), " does not match its CRC checksum");
    }
    if (!entries.emplace(name, ZipEntry{bytes, plain}).second) {
      source.fail_damaged("it has the zip entry ", quote(name), " twice");
    }
    record = extra_end + u16(record + 32);
  }
  return entries;
}

StateDict parse_zip_form(const Source& source, const std::optional<std::string>& key) {
  const auto entries = read_zip_directory(source);
  const auto data = std::ranges::find_if(entries, [](const auto& entry) {
    const size_t slash = entry.first.find('/');
    return slash != entry.first.npos && entry.first.substr(slash) == "/data.pkl";
  });
  if (data == entries.end()) {
    source.fail("is a zip archive without data.pkl, so torch.save did not write it. If it holds a ",
                "weights file, unpack it first.");
  }
  const std::string folder(data->first.substr(0, data->first.find('/') + 1));
  const std::string storage_folder = folder + "data/";
  StorageTable storages;
  for (const auto& [name, entry] : entries) {
    const bool is_storage = name.starts_with(storage_folder);
    if (!entry.plain && (is_storage || name == data->first)) {
      source.fail("was packed again with compression or a password, which torch.save never uses. ",
                  "Load it and save it again in Python.");
    }
    if (is_storage) storages.emplace(name.substr(storage_folder.size()), entry.bytes);
  }
  const auto order = entries.find(folder + "byteorder");
  if (order != entries.end() && order->second.bytes == "big") {
    source.fail("was saved on a big-endian machine. Save it as safetensors there.");
  }
  return flatten_checkpoint(source, Pickle(source, data->second.bytes), storages, key);
}

/// Each is a count of elements and then the elements, whose size only the object's pickle knows.
StorageTable read_legacy_storages(const Source& source, const Pickle& object, const Pickle& keys) {
  std::map<std::string_view, StorageId> ids;
  for (const PyValue& value : object.values()) {
    if (const auto id = as_storage_id(source, value)) ids.emplace(id->key, *id);
  }
  StorageTable storages;
  uint64_t offset = source.bytes().size() - keys.rest().size();
  for (const PyValue* key : keys.root().items) {
    const auto found = ids.find(key->text);
    if (found == ids.end()) source.fail_damaged("nothing uses its storage ", quote(key->text));
    const StorageId& id = found->second;
    if (source.number_at<uint64_t>(offset) != id.bytes / id.element_bytes) {
      source.fail_damaged("its storage ", quote(id.key), " has another size than its tensors say");
    }
    storages.emplace(id.key, source.slice(offset + 8, id.bytes));
    offset += 8 + id.bytes;
  }
  return storages;
}

StateDict parse_legacy_form(const Source& source, const std::optional<std::string>& key) {
  constexpr auto magic_number = "\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19"sv;
  constexpr size_t magic_pickle_bytes = 24;
  const std::string_view head = source.bytes().substr(0, magic_pickle_bytes);
  if (head.find(magic_number) == head.npos) {
    if (head.size() < magic_pickle_bytes && !head.ends_with('.')) source.fail_cut_off();
    source.fail("is a plain pickle, which torch.save did not write. In Python, save the weights ",
                "with torch.save or safetensors.");
  }
  const Pickle magic(source, source.bytes());
  const Pickle version(source, magic.rest());
  if (version.root().integer != 1001) source.fail_damaged("its version is not 1001");
  // The storages are little-endian whatever this says about the machine that saved them.
  const Pickle system(source, version.rest());
  const Pickle object(source, system.rest());
  const Pickle keys(source, object.rest());
  return flatten_checkpoint(source, object, read_legacy_storages(source, object, keys), key);
}

}  // namespace

StateDict parse_torch_save(const Source& source, const std::optional<std::string>& key) {
  return source.bytes().starts_with("PK") ? parse_zip_form(source, key)
                                          : parse_legacy_form(source, key);
}

}  // namespace thaw::detail
