#include "run_folder.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <unistd.h>

#include <thaw/train/checkpoint.h>

#include "core/checksum.h"
#include "core/files.h"
#include "core/json.h"
#include "core/messages.h"
#include "progress.h"
#include "replace_folder.h"

namespace finetune {

namespace fs = std::filesystem;
using namespace thaw::detail;

namespace {

constexpr auto caller = "finetune";
constexpr auto writer = "thaw-finetune";
constexpr auto move_advice = "Move it, or choose another --out.";

[[noreturn]] void refuse(const fs::path& path, const std::string& cause) {
  throw std::runtime_error(printable(path.string()) + ": " + cause);
}

bool is_within(const fs::path& path, const fs::path& folder) {
  std::error_code is_a_pipe;
  const auto relative = fs::relative(path, folder, is_a_pipe);
  return !relative.empty() && *relative.begin() != "..";
}

/// An empty file or folder is nobody's work.
bool holds_something(const fs::path& path) {
  std::error_code is_special;
  return is_listed(path) && !fs::is_empty(path, is_special);
}

void check_can_be_folder(const fs::path& path) {
  refuse_dangling_link(caller, path);
  if (!is_listed(path)) return;
  if (!fs::is_directory(path)) refuse(path, "the run needs a folder of this name; move it");
  if (access(path.c_str(), W_OK | X_OK) != 0) refuse(path, std::strerror(errno));
}

}  // namespace

RunFolder::Room::Room(const fs::path& folder, uintmax_t bytes) {
  std::string name = folder / ".thaw-XXXXXX.tmp";
  descriptor_ = mkostemps(name.data(), 4, O_CLOEXEC);
  if (descriptor_ < 0) refuse(folder, std::string("cannot write here: ") + std::strerror(errno));
  unlink(name.c_str());
  if (const int error = posix_fallocate(descriptor_, 0, static_cast<off_t>(bytes)); error != 0) {
    close(descriptor_);
    refuse(
        folder,
        "there is no room for the results, which need two to four times the size of the model: " +
            std::string(std::strerror(error)));
  }
}

RunFolder::Room::~Room() { close(descriptor_); }

RunFolder::RunFolder(const Arguments& arguments, const Settings& settings)
    : path_(arguments.out),
      lock_(caller, path_, FolderLock::Span::run),
      record_(RunRecord::read(path_)) {
  if (arguments.lora) folders_.push_back(&adapter_folder());
  std::vector<fs::path> outputs{out_name::metrics, out_name::report, out_name::record,
                                checkpoints_in({})};
  for (const auto* folder : folders_) {
    check_can_be_folder(path_ / folder->name);
    outputs.emplace_back(folder->name);
  }
  check_can_be_folder(path_ / out_name::curves);
  check_can_be_folder(checkpoints_in(path_));
  if (record_.settings.empty()) check_first_use();
  for (const auto& output : outputs) {
    for (const auto& input :
         {arguments.model, arguments.train, arguments.validation, arguments.test}) {
      if (!input.empty() && is_within(input, path_ / output))
        refuse(input, "the run would overwrite this; choose another --out");
    }
  }

  const bool has_run = !thaw::list_checkpoints(checkpoints_in(path_)).empty() ||
                       std::ranges::any_of(record_.files, [&](const auto& file) {
                         return holds_something(path_ / file.first);
                       });
  if (has_run && !arguments.overwrite) {
    if (!arguments.resume) {
      refuse(path_,
             "this folder holds an earlier run; continue it with --resume, replace it with "
             "--overwrite, or choose another --out");
    }
    if (const auto changes = list_changes(record_.settings, settings, ", now "); !changes.empty()) {
      refuse(path_, "cannot resume, because the data or the settings have changed:" + changes);
    }
    if (is_finished()) return;
  }
  own_results();
  clear_leftovers();
  for (const auto* folder : folders_) {
    Ownership(caller, path_, writer).check_replaceable(folder->draft, move_advice);
  }
  if (arguments.overwrite) {
    check_own_checkpoints();
    thaw::remove_checkpoints(checkpoints_in(path_));
  }
  record_.settings = settings;
  record_.is_finished = false;
  record_.write(path_);
}

bool RunFolder::is_finished() const {
  return record_.is_finished && std::ranges::all_of(record_.files, [&](const auto& file) {
           return holds_something(path_ / file.first);
         });
}

void RunFolder::check_first_use() const {
  std::vector<fs::path> names{out_name::metrics, out_name::report, out_name::record,
                              out_name::curves, checkpoints_in({})};
  for (const auto* folder : folders_) names.emplace_back(folder->name);
  for (const auto& name : names) {
    if (holds_something(path_ / name))
      Ownership(caller, path_, writer).check_replaceable(name, move_advice);
  }
}

void RunFolder::check_own_checkpoints() const {
  for (const auto& checkpoint : thaw::list_checkpoints(checkpoints_in(path_))) {
    // One whose manifest is damaged is of no use to any run.
    const Json manifest =
        Json::parse(std::ifstream(checkpoint / "checkpoint.json"), nullptr, false);
    if (manifest.contains("settings") && manifest["settings"] != Json(record_.settings)) {
      refuse(checkpoint, std::string("this is from another run. ") + move_advice);
    }
  }
}

Ownership RunFolder::own_results() const {
  Ownership own(caller, path_, writer);
  // An adapter of an earlier run is this one's to remove, even if it writes none.
  auto names = result_files();
  for (const auto& file : adapter_folder().files()) {
    const auto name = out_name::adapter / file;
    if (folders_.back() == &adapter_folder() || record_.files.contains(name)) names.push_back(name);
  }
  for (const auto& name : names) {
    const auto recorded = record_.files.find(name);
    if (fs::is_regular_file(writable_target(caller, path_ / name)) &&
        (fs::is_empty(path_ / name) ||
         (recorded != record_.files.end() &&
          recorded->second.contains(file_checksum(caller, path_ / name))))) {
      own.record_own(name);
    }
    own.check_replaceable(name, move_advice);
  }
  // transformers would apply it to the new model.
  own.check_replaceable(fs::path(out_name::model) / "adapter_config.json", move_advice);
  return own;
}

void RunFolder::clear_leftovers() const {
  Ownership own(caller, path_, writer);
  own.record_temporaries();
  own.remove_all();
  for (const auto* folder : {&model_folder(), &adapter_folder()}) {
    if (fs::is_directory(path_ / folder->name)) {
      own.record_temporaries(folder->name);
      for (const auto& name : list_folder(caller, path_ / folder->name)) {
        own.remove(fs::path(folder->name) / name);
      }
    }
    if (!fs::is_directory(fs::symlink_status(path_ / folder->draft))) continue;
    own.record_temporaries(folder->draft);
    for (const auto& name : folder->files()) own.record_own(folder->draft / name);
    own.remove_all(folder->draft);
  }
}

void RunFolder::reserve(const std::vector<uintmax_t>& checkpoint_bytes,
                        const std::vector<uintmax_t>& export_bytes) {
  const auto checkpoints = is_listed(checkpoints_in(path_)) ? checkpoints_in(path_) : path_;
  for (const uintmax_t bytes : checkpoint_bytes) checkpoint_room_.emplace_back(checkpoints, bytes);
  for (const uintmax_t bytes : export_bytes) export_room_.emplace_back(path_, bytes);
}

void RunFolder::publish(const Export& results) {
  export_room_.clear();
  for (const auto* folder : folders_) check_can_be_folder(path_ / folder->name);
  const Ownership own = own_results();
  clear_leftovers();
  const auto clear_up = [&] {
    try {
      clear_leftovers();
    } catch (const std::exception& error) {  // The next run here tries again.
      say(std::string("warning: ") + error.what());
    }
  };
  auto on_failure = c10::make_scope_exit(clear_up);

  RunRecord finished{.settings = record_.settings, .is_finished = true};
  fs::perms usual{};
  std::error_code has_no_modes;
  for (const auto* folder : folders_) {
    // Closed to others until it is known what the user allows them.
    const fs::path fresh = path_ / folder->draft;
    make_folder(caller, fresh);
    usual = fs::status(fresh).permissions();
    fs::permissions(fresh, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                    has_no_modes);
    (folder == &model_folder() ? results.write_model : results.write_adapter)(fresh);
    for (const auto& name : list_folder(caller, fresh)) {
      finished.files[fs::path(folder->name) / name] = {file_checksum(caller, fresh / name)};
    }
  }
  std::list<AtomicFile> drafts;
  for (const auto& [name, text] :
       {std::tie(out_name::report, results.report), std::tie(out_name::metrics, results.metrics)}) {
    drafts.emplace_back(caller, path_ / name).write(text);
    drafts.back().sync();
    finished.files[name] = {checksum(text)};
  }

  for (const auto& [name, sums] : finished.files) record_.files[name].insert(*sums.begin());
  record_.write(path_);
  for (const auto* folder : folders_) {
    fs::permissions(path_ / folder->draft, usual, has_no_modes);
    replace_folder(path_, *folder, own);
  }
  if (!results.write_adapter && own.owns(fs::path(out_name::adapter) / adapter_folder().config)) {
    own.remove_all(out_name::adapter);
  }
  for (auto& draft : drafts) draft.commit();
  on_failure.release();
  clear_up();
  finished.write(path_);
  record_ = finished;
}

}  // namespace finetune
