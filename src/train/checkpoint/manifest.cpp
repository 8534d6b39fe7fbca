#include "train/checkpoint/manifest.h"

#include <cmath>

#include "core/json.h"
#include "core/messages.h"
#include "train/checkpoint/folder.h"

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

}  // namespace

void write_manifest(std::string_view caller, const std::filesystem::path& checkpoint,
                    const Manifest& manifest) {
  const auto& progress = manifest.progress;
  Json json = {{"version", checkpoint_version},
               {"step", progress.step},
               {"data", {{"epoch", progress.data.epoch}, {"offset", progress.data.offset}}},
               {"numbers", Json::object()},
               {"texts", progress.texts},
               {"settings", manifest.settings},
               {"has_tracker", manifest.has_tracker},
               {"ranks", manifest.ranks},
               {"threads", manifest.threads}};
  for (const auto& [name, number] : progress.numbers)
    json["numbers"][name] = number_to_json(number);
  if (manifest.optimizer) json["optimizer"] = *manifest.optimizer;
  if (manifest.freezer)
    json["freezer"] = parse_json(caller, *manifest.freezer, "the Freezer's state");
  write_json(caller, checkpoint / checkpoint_file::manifest, json);
}

Manifest read_manifest(std::string_view caller, const std::filesystem::path& checkpoint) {
  const auto path = checkpoint / checkpoint_file::manifest;
  const Json json = read_json(caller, path);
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
    json.at("has_tracker").get_to(manifest.has_tracker);
    json.at("ranks").get_to(manifest.ranks);
    json.at("threads").get_to(manifest.threads);
    if (json.contains("optimizer")) manifest.optimizer = json["optimizer"].get<std::string>();
    if (json.contains("freezer")) manifest.freezer = json["freezer"].dump();
  } catch (const Json::exception& error) {
    fail(caller, path, " does not describe a checkpoint: ", error.what(), ".");
  }
  return manifest;
}

void refuse_newer_format(std::string_view caller, const std::filesystem::path& checkpoint) {
  Json json;
  try {
    json = read_json(caller, checkpoint / checkpoint_file::manifest);
  } catch (const Error&) {
    return;
  }
  const auto version = json.find("version");
  if (version != json.end() && version->is_number() && *version > checkpoint_version) {
    fail(caller, checkpoint, " has format version ", version->dump(),
         ", and this thaw reads up to version ", checkpoint_version, ". Use a newer thaw.");
  }
}

}  // namespace thaw::detail
