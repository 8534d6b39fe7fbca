// All that a cache keeps from one batch to the next.
#pragma once

#include <any>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <typeindex>
#include <vector>

#include "core/messages.h"
#include "freeze/cache/layout.h"
#include "freeze/cache/padding_check.h"
#include "freeze/cache/store.h"

namespace thaw::detail {

/// What a check found for one kind of call of a stage.
struct StagePlan {
  StageLayout layout;
  /// A digest of the arguments that are not tensors, and of the autocast settings.
  uint64_t setting = 0;
  std::any result_form;
  /// See Trial. The plan holds while they are alive and have this stamp.
  Tensors captures;
  uint64_t captures_stamp = 0;
  /// Of their values alone.
  uint64_t captures_digest = 0;
};

struct CachedStage {
  std::string name;
  /// Its parameters and buffers.
  Tensors weights;
  uint64_t stamp = 0;
  /// A check has found that it cannot be skipped.
  bool runs_as_usual = false;
  /// For now: a hook inside it must see the whole batch.
  bool is_watched = false;
  std::vector<std::shared_ptr<const StagePlan>> plans;
};

struct CacheState {
  /// What is known of one piece of code that is given to `run`.
  struct Forward {
    PaddingUse padding = PaddingUse::unknown;
    uint64_t runs = 0;
  };

  explicit CacheState(const FrozenCacheOptions& options) : store(options) {}

  void warn_once(const std::string& message) {
    if (warned.insert(message).second) log(LogLevel::warning, "FrozenCache: ", message);
  }

  RowStore store;
  std::vector<CachedStage> stages;
  std::map<std::type_index, Forward> forwards;
  std::set<std::string> warned;
  bool said_changed = false;
};

}  // namespace thaw::detail
