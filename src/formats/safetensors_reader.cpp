#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "compat/tensor.h"
#include "core/json.h"
#include "formats/dtypes.h"
#include "formats/parsers.h"
#include "formats/sparse.h"

namespace thaw::detail {
namespace {

struct HeaderEntry {
  std::string name;
  at::ScalarType dtype;
  std::vector<int64_t> shape;
  int64_t begin;
  int64_t end;
};

/// Empty unless `entry[field]` is a list of whole numbers, none of them negative.
std::optional<std::vector<int64_t>> list_of_sizes(const Json& entry, const char* field) {
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > INT64_MAX) return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

HeaderEntry parse_entry(const Source& source, const std::string& name, const Json& entry) {
  const auto dtype_name = entry.find("dtype");
  auto shape = list_of_sizes(entry, "shape");
  const auto offsets = list_of_sizes(entry, "data_offsets");
  if (dtype_name == entry.end() || !dtype_name->is_string() || !shape || !offsets ||
      offsets->size() != 2) {
    source.fail_damaged(quote(name), " lacks a valid dtype, shape or data_offsets");
  }
  const auto& spelling = dtype_name->get_ref<const std::string&>();
  const DtypeNames* names = find_dtype(&DtypeNames::safetensors, spelling);
  if (names == nullptr) {
    source.fail("has ", quote(name), " in the unknown dtype ", quote(spelling), ".");
  }
  const int64_t needed =
      source.count_elements_of(name, *shape) * static_cast<int64_t>(c10::elementSize(names->dtype));
  const int64_t given = (*offsets)[1] - (*offsets)[0];
  if (given != needed) {
    source.fail_damaged(quote(name), " has ", with_commas(given), " bytes, but the shape ",
                        at::IntArrayRef(*shape), " in ", spelling, " needs ", with_commas(needed));
  }
  return {name, names->dtype, std::move(*shape), (*offsets)[0], (*offsets)[1]};
}

/// The tensors must cover the data exactly.
void check_coverage(const Source& source, std::vector<HeaderEntry> entries, int64_t data_bytes) {
  std::ranges::sort(entries, {},
                    [](const auto& entry) { return std::tie(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const auto& entry : entries) {
    if (entry.begin < covered) source.fail_damaged(quote(entry.name), " overlaps another tensor");
    if (entry.begin > covered) source.fail_damaged("there is a gap before ", quote(entry.name));
    covered = entry.end;
  }
  if (covered > data_bytes) {
    source.fail_cut_off(", ", with_commas(covered - data_bytes), " too few");
  }
  if (covered < data_bytes) {
    source.fail_damaged("it has ", with_commas(data_bytes - covered), " trailing bytes");
  }
}

StateDict::Metadata parse_metadata(const Source& source, const Json& value) {
  if (value.is_null()) return {};
  if (!value.is_object() || !std::ranges::all_of(value, &Json::is_string)) {
    source.fail_damaged("its metadata does not map strings to strings");
  }
  return value.get<std::map<std::string, std::string>>();
}

struct Header {
  std::vector<HeaderEntry> entries;
  StateDict::Metadata metadata;
};

/// Judges each entry as it is parsed, so that a header of nonsense costs neither time nor memory.
Header parse_header(const Source& source, std::string_view text) {
  constexpr size_t max_events_of_entry = 1000;
  using Event = Json::parse_event_t;
  Header header;
  std::unordered_set<std::string> names;
  std::string name;
  size_t events = 0;
  const auto take = [&](int depth, Event event, Json& value) {
    if (depth == 0) {
      if (event == Event::object_start || event == Event::object_end) return true;
      source.fail_damaged("its header is not a JSON object");
    }
    if (depth == 1 && event == Event::key) {
      name = value.get<std::string>();
      events = 0;
      if (!names.insert(name).second) source.fail_damaged("its header has ", quote(name), " twice");
      return true;
    }
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (name == metadata_key && opens && (depth > 1 || event == Event::array_start)) {
      source.fail_damaged("its metadata does not map strings to strings");
    }
    if (name != metadata_key && ++events > max_events_of_entry) {
      source.fail_damaged(quote(name), " has more values than any tensor needs");
    }
    if (opens && std::cmp_greater_equal(depth, max_json_depth)) {
      source.fail_damaged("its header is nested more than ", max_json_depth, " levels deep");
    }
    if (depth > 1 || opens) return true;
    if (name == metadata_key) {
      header.metadata = parse_metadata(source, value);
    } else {
      header.entries.push_back(parse_entry(source, name, value));
    }
    return false;
  };
  if (text.find('\0') != text.npos) source.fail_damaged("its header is not a JSON object");
  try {
    std::ignore = Json::parse(text, take);
  } catch (const Json::parse_error& error) {
    source.fail_damaged("its header is not valid JSON: it goes wrong at byte ", error.byte);
  } catch (const Json::out_of_range&) {
    source.fail_damaged("its header has a number that is too large");
  }
  std::ranges::sort(header.entries, {}, &HeaderEntry::name);
  return header;
}

void restore_aliases(const Source& source, StateDict& tensors) {
  auto text = tensors.metadata().extract(std::string(aliases_key));
  if (text.empty()) return;
  const Json aliases =
      parse_json(reading, std::move(text.mapped()), "the list of ties in " + source.label());
  // Tools that edit a file may keep its metadata, so a name may have come or gone.
  for (const auto& [alias, stored] : parse_metadata(source, aliases)) {
    if (tensors.contains(stored) && !tensors.contains(alias)) {
      tensors.insert(alias, tensors.at(stored));
    }
  }
}

}  // namespace

StateDict parse_safetensors(const Source& source) {
  const auto header_bytes = source.number_at<uint64_t>(0);
  if (header_bytes > max_header_bytes) {
    source.fail("claims a header of ", header_bytes, " bytes; the limit is ",
                with_commas(max_header_bytes), ".");
  }
  auto [entries, metadata] = parse_header(source, source.slice(8, header_bytes));
  const std::string_view data = source.bytes().substr(8 + header_bytes);

  StateDict tensors;
  tensors.metadata() = std::move(metadata);
  check_coverage(source, entries, static_cast<int64_t>(data.size()));
  for (auto& [name, dtype, shape, begin, end] : entries) {
    const auto storage = source.storage(data.substr(begin, end - begin), c10::elementSize(dtype));
    tensors.insert(std::move(name), view_of(storage, dtype, shape));
  }
  restore_aliases(source, tensors);
  join_sparse_tensors(source, tensors);
  return tensors;
}

}  // namespace thaw::detail
