#include "train/checkpoint/manifest.h"

#include <algorithm>
#include <cmath>

#include "core/files.h"
#include "core/json.h"
#include "core/messages.h"
#include "train/checkpoint/optimizer_state.h"

namespace thaw::detail {
namespace {

/// JSON has no infinity and no NaN, so they are written as text.
Json number_to_json(double number) {
  if (std::isfinite(number)) return number;
  return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
}

double number_from_json(const Json& value) {
  if (value == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (value == "inf") return std::numeric_limits<double>::infinity();
  if (value == "-inf") return -std::numeric_limits<double>::infinity();
  return value.get<double>();
}

/// Version 1 has fields of its own for the few parts that it knew, and no rates.
std::map<std::string, Manifest::Part> parts_of_version_1(const Json& json, int64_t ranks) {
  std::map<std::string, Manifest::Part> parts{
      {part_name::model, {.has_tensors = true}},
      {part_name::tensors, {.has_tensors = true}},
      {part_name::random, {.has_tensors = true, .per_rank = true}}};
  if (json.at("has_tracker").get<bool>()) {
    for (int64_t rank = 0; rank < ranks; ++rank) {
      parts[part_name::random].texts[concat(std::to_string(rank), "/", has_tracker_key)] = "true";
    }
  }
  if (json.contains("optimizer")) {
    parts[part_name::optimizer] = {
        .has_tensors = true, .texts = {{optimizer_kind_key, json["optimizer"].get<std::string>()}}};
  }
  if (json.contains("freezer")) parts[part_name::freezer].texts["state"] = json["freezer"].dump();
  return parts;
}

/// 0 if it cannot be read.
Json format_version(const std::filesystem::path& file) try {
  const Json json = read_json("Checkpointer", file);
  return json.contains("version") && json["version"].is_number() ? json["version"] : Json(0);
} catch (const Error&) {
  return 0;
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Part, has_tensors, per_rank, texts)

void to_json(Json& json, const FrozenWeight& weight) {
  json = weight.file.empty() ? Json(weight.fingerprint)
                             : Json::array({weight.fingerprint, weight.file});
}

void from_json(const Json& json, FrozenWeight& weight) {
  weight = json.is_string() ? FrozenWeight{json} : FrozenWeight{json.at(0), json.at(1)};
}

std::string manifest_text(std::string_view caller, const Manifest& manifest) try {
  const auto& progress = manifest.progress;
  // Version 3 adds only the frozen weights, and without them an earlier thaw can read it.
  Json json = {{"version", manifest.frozen.empty() ? 2 : checkpoint_version},
               {"step", progress.step},
               {"data", {{"epoch", progress.data.epoch}, {"offset", progress.data.offset}}},
               {"numbers", Json::object()},
               {"texts", progress.texts},
               {"settings", manifest.settings},
               {"parts", manifest.parts},
               {"ranks", manifest.ranks},
               {"threads", manifest.threads}};
  for (const auto& [name, number] : progress.numbers)
    json["numbers"][name] = number_to_json(number);
  if (!manifest.device.empty()) json["device"] = manifest.device;
  if (!manifest.frozen.empty()) json["frozen"] = manifest.frozen;
  if (const auto& best = manifest.best) {
    json["best"] = {{"metric", best->metric}, {"maximize", best->maximize}, {"keep", best->keep}};
  }
  std::string text = json.dump(2) + "\n";
  // Indented, each value has a line of its own.
  if (text.size() > max_json_bytes || std::ranges::count(text, '\n') > max_json_values) {
    fail(caller, "the texts and numbers take ", with_commas(std::ssize(text)),
         " bytes; the limit is ", with_commas(max_json_bytes), ", in ",
         with_commas(max_json_values), " values. Keep large data in tensors.");
  }
  return text;
} catch (const Json::type_error&) {
  fail(caller, "a name, a text or a setting is not UTF-8.");
}

Manifest read_manifest(std::string_view caller, const std::filesystem::path& file) {
  return parse_manifest(caller, read_file(caller, file, max_json_bytes), file);
}

Manifest parse_manifest(std::string_view caller, std::string_view text,
                        const std::filesystem::path& file) {
  const Json json = parse_json(caller, std::string(text), concat(file));
  Manifest manifest;
  try {
    auto& progress = manifest.progress;
    json.at("step").get_to(progress.step);
    json.at("data").at("epoch").get_to(progress.data.epoch);
    json.at("data").at("offset").get_to(progress.data.offset);
    for (const auto& [name, number] : json.at("numbers").items()) {
      progress.numbers[name] = number_from_json(number);
    }
    json.at("texts").get_to(progress.texts);
    json.at("settings").get_to(manifest.settings);
    json.at("ranks").get_to(manifest.ranks);
    json.at("threads").get_to(manifest.threads);
    manifest.device = json.value("device", "");
    if (const auto best = json.find("best"); best != json.end()) {
      manifest.best = {best->at("metric"), best->at("maximize"), best->at("keep")};
    }
    if (json.at("version") == 1) {
      manifest.parts = parts_of_version_1(json, manifest.ranks);
    } else {
      json.at("parts").get_to(manifest.parts);
    }
    if (json.contains("frozen")) json.at("frozen").get_to(manifest.frozen);
  } catch (const Json::exception& error) {
    fail(caller, file, " does not describe a checkpoint: ", error.what(), ".");
  }
  return manifest;
}

bool is_newer_format(const std::filesystem::path& file) {
  return format_version(file) > checkpoint_version;
}

void refuse_newer_format(std::string_view caller, const std::filesystem::path& file) {
  if (const Json version = format_version(file); version > checkpoint_version) {
    fail(caller, file.parent_path(), " has format version ", version.dump(),
         ", and this thaw reads up to version ", checkpoint_version, ". Use a newer thaw.");
  }
}

std::string list_changes(const Settings& saved, const Settings& own) {
  const auto shown = [](const Settings& settings, const std::string& name) {
    return settings.contains(name) ? quote(settings.at(name)) : "not set";
  };
  Settings changed;
  std::ranges::set_symmetric_difference(saved, own, std::inserter(changed, changed.end()));
  std::string changes;
  for (const auto& [name, _] : changed) {
    changes += concat(changes.empty() ? "" : "; ", name, " was ", shown(saved, name),
                      " and is now ", shown(own, name));
  }
  return changes;
}

}  // namespace thaw::detail
