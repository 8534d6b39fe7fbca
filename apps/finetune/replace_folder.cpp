#include "replace_folder.h"

#include <algorithm>
#include <cstdio>
#include <list>

#include <fcntl.h>
#include <sys/stat.h>

#include "core/checksum.h"
#include "core/files.h"

namespace finetune {

namespace fs = std::filesystem;
using namespace thaw::detail;

namespace {

constexpr auto replacer = "finetune";

/// In kind, permissions and owner.
bool are_alike(const fs::path& first, const fs::path& second) {
  struct stat a{}, b{};
  return lstat(first.c_str(), &a) == 0 && lstat(second.c_str(), &b) == 0 &&
         a.st_mode == b.st_mode && a.st_uid == b.st_uid && a.st_gid == b.st_gid;
}

/// Swaps the two folders in one step, if the user has not made anything of the old one.
bool exchange_folders(const fs::path& out, const ResultFolder& folder, const Ownership& own) {
  const fs::path fresh = out / folder.draft, old = out / folder.name;
  const auto is_untouched = [&](const std::string& name) {
    return own.owns(fs::path(folder.name) / name) && are_alike(old / name, fresh / folder.config);
  };
  return are_alike(fresh, old) && std::ranges::all_of(list_folder(replacer, old), is_untouched) &&
         renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, old.c_str(), RENAME_EXCHANGE) == 0;
}

/// The folder may be a link to another disk, so the files are copied.
void replace_files(const fs::path& out, const ResultFolder& folder, const Ownership& own) {
  const fs::path fresh = out / folder.draft, old = out / folder.name;
  const auto differs = [&](const fs::path& name) {
    return is_listed(fresh / name) != is_listed(old / name) ||
           (is_listed(fresh / name) &&
            file_checksum(replacer, fresh / name) != file_checksum(replacer, old / name));
  };
  std::vector<fs::path> changed;
  std::ranges::copy_if(folder.files(), std::back_inserter(changed), differs);
  // Without its config the folder does not load, so that is away while several files change.
  const bool hides_config = changed.size() > 1 && !fs::is_symlink(old / folder.config);
  if (hides_config && changed.back() != folder.config) changed.emplace_back(folder.config);

  std::list<AtomicFile> drafts;
  for (const auto& name : changed) {
    if (!is_listed(fresh / name)) continue;
    AtomicFile& draft = drafts.emplace_back(replacer, old / name);
    read_blocks(replacer, fresh / name, [&](std::string_view block) { draft.write(block); });
    draft.sync();
  }
  for (const auto& name : changed) {
    if (!is_listed(fresh / name) || (hides_config && name == folder.config)) {
      own.remove(folder.name / name);
    }
  }
  for (auto& draft : drafts) draft.commit();
}

}  // namespace

void replace_folder(const fs::path& out, const ResultFolder& folder, const Ownership& own) {
  if (!is_listed(out / folder.name)) {
    rename_path(replacer, out / folder.draft, out / folder.name);
  } else if (!exchange_folders(out, folder, own)) {
    replace_files(out, folder, own);
  }
  sync_folder(replacer, out);
}

}  // namespace finetune
