// Which parameters train at which step. A schedule is an immutable value that knows no model: a
// Freezer checks its names against one and applies it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/selector.h>

namespace thaw {

namespace detail {
struct ScheduleRules;
}

/// The step that no run reaches.
inline constexpr int64_t never = std::numeric_limits<int64_t>::max();

/// The steps with begin <= step < end.
struct StepWindow {
  int64_t begin = 0;
  int64_t end = never;

  bool contains(int64_t step) const { return begin <= step && step < end; }
  bool operator==(const StepWindow&) const = default;
};

/// Parameters that train inside the windows, and are frozen outside them.
struct THAW_API FreezeRule {
  /// {"encoder", 100}: frozen while step < 100.
  FreezeRule(Selector select, int64_t unfreeze_at);
  /// {"encoder", {{100, 200}, {500, never}}}: frozen again from step 200 to step 499.
  FreezeRule(Selector select, std::vector<StepWindow> windows);

  Selector select;
  std::vector<StepWindow> windows;
};

struct GradualOptions {
  /// Steps between one thaw and the next.
  int64_t every = 100;
  /// The step of the first thaw. By default `every`.
  std::optional<int64_t> start;
  /// Layers that thaw together.
  int64_t group_size = 1;
};

struct PlateauOptions {
  /// A phase ends after this many reports in a row without improvement.
  int64_t patience = 1;
  /// An improvement beats the best value so far by more than this.
  double min_delta = 0.0;
  /// True for an accuracy, false for a loss.
  bool maximize = false;
};

/// A list of rules. Where two name the same parameter the later one wins, but a bare "*" must stand
/// alone: start from "**" to make exceptions. The empty schedule freezes nothing.
class THAW_API FreezeSchedule {
 public:
  FreezeSchedule();

  static FreezeSchedule unfreeze_at(const std::vector<FreezeRule>& rules);

  /// Each module that `layers` matches is a layer, in the order of its terms, and within a term
  /// in that of registration. top_down thaws the
  /// last one first, and bottom_up the first one.
  static FreezeSchedule top_down(const Selector& layers, const GradualOptions& options = {});
  static FreezeSchedule bottom_up(const Selector& layers, const GradualOptions& options = {});

  /// All `phases` start frozen. Each time that the metric given to Freezer::report stops improving,
  /// the next one thaws. A schedule has at most one such rule.
  static FreezeSchedule on_plateau(const std::vector<Selector>& phases,
                                   const PlateauOptions& options = {});

  /// The rules of this schedule, then those of `later`.
  FreezeSchedule operator+(const FreezeSchedule& later) const;

  /// The JSON format of docs/freezing.md. Writing is atomic.
  static FreezeSchedule read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;
  static FreezeSchedule from_json(std::string_view text);
  std::string to_json() const;

 private:
  friend class Freezer;
  FreezeSchedule(std::string_view caller, detail::ScheduleRules rules);

  std::shared_ptr<const detail::ScheduleRules> rules_;
};

}  // namespace thaw
