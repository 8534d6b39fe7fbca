// All that a cache keeps from one batch to the next.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <typeindex>
#include <vector>

#include "core/messages.h"
#include "freeze/cache/padding_check.h"
#include "freeze/cache/plan.h"
#include "freeze/cache/store.h"

namespace thaw::detail {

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

  /// From now on it runs as usual. One without weights is cheap, and goes unmentioned.
  void give_up(CachedStage& stage, std::string_view objection) {
    stage.runs_as_usual = true;
    if (stage.weights.empty()) return;
    warn_once(concat(quote(stage.name), " is frozen but not cached, since ", objection, "."));
  }

  RowStore store;
  std::vector<CachedStage> stages;
  std::map<std::type_index, Forward> forwards;
  std::set<std::string> warned;
  bool said_changed = false;
};

}  // namespace thaw::detail
