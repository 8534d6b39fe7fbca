#include "replace_model.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <list>

#include <fcntl.h>
#include <sys/stat.h>

#include "core/checksum.h"
#include "core/files.h"
#include "core/messages.h"
#include "run_record.h"

namespace finetune {

namespace fs = std::filesystem;
using namespace thaw::detail;

namespace {

constexpr auto replacing = "finetune";

/// In kind, permissions and owner.
bool are_alike(const fs::path& first, const fs::path& second) {
  struct stat a{}, b{};
  return lstat(first.c_str(), &a) == 0 && lstat(second.c_str(), &b) == 0 &&
         a.st_mode == b.st_mode && a.st_uid == b.st_uid && a.st_gid == b.st_gid;
}

/// Swaps the two folders in one step, if the user has not made anything of the old one.
bool exchange_folders(const fs::path& fresh, const fs::path& model, const Ownership& own) {
  const auto is_untouched = [&](const std::string& name) {
    return own.owns(fs::path(out_name::model) / name) &&
           are_alike(model / name, fresh / "config.json");
  };
  return are_alike(fresh, model) &&
         std::ranges::all_of(list_folder(replacing, model), is_untouched) &&
         renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, model.c_str(), RENAME_EXCHANGE) == 0;
}

/// The folder may be a link to another disk, so the files are copied.
void replace_files(const fs::path& fresh, const fs::path& model, const Ownership& own) {
  const auto differs = [&](const char* name) {
    return is_listed(fresh / name) != is_listed(model / name) ||
           (is_listed(fresh / name) &&
            file_checksum(replacing, fresh / name) != file_checksum(replacing, model / name));
  };
  std::vector<fs::path> changed;
  std::ranges::copy_if(model_files, std::back_inserter(changed), differs);
  // Without its config the folder does not load, so that is away while several files change.
  const bool hides_config = changed.size() > 1 && !fs::is_symlink(model / "config.json");
  if (hides_config && changed.back() != "config.json") changed.emplace_back("config.json");

  std::list<AtomicFile> drafts;
  for (const auto& name : changed) {
    if (!is_listed(fresh / name)) continue;
    AtomicFile& draft = drafts.emplace_back(replacing, model / name);
    read_blocks(replacing, fresh / name, [&](std::string_view block) { draft.write(block); });
    draft.sync();
  }
  for (const auto& name : changed) {
    if (!is_listed(fresh / name) || (hides_config && name == "config.json")) {
      own.remove(out_name::model / name);
    }
  }
  for (auto& draft : drafts) draft.commit();
}

}  // namespace

void replace_model(const fs::path& out, const fs::path& fresh, const Ownership& own) {
  const fs::path model = out / out_name::model;
  if (!is_listed(model)) {
    rename_path(replacing, fresh, model);
  } else if (!exchange_folders(fresh, model, own)) {
    replace_files(fresh, model, own);
  }
  sync_folder(replacing, out);
}

}  // namespace finetune
