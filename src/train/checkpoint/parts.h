// A run as the named parts that a checkpoint holds. From here on, all are just Stateful.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <thaw/train/checkpoint.h>

#include "train/checkpoint/stored.h"

namespace thaw::detail {

struct RunPart {
  std::string name;
  std::shared_ptr<Stateful> state;
  /// What a checkpoint lacks if it lacks this part.
  std::string description;
  /// Whether it may hold on to the tensors that it is given, which must then not be mapped.
  bool keeps_tensors = true;
};

/// The first name, shape or dtype in which the two differ, as a clause.
std::optional<std::string> find_model_difference(const StateDict& saved, const StateDict& own);

/// Whether a StateRef made it of one of libtorch's schedulers.
bool is_scheduler_state(const Stateful& state);

/// Null unless a StateRef made it of a model.
const ModuleRef* model_of(const Stateful& state);

/// It refers to `parts`.
OwnState own_state_of(const std::vector<RunPart>& parts);

/// In the order of loading. The model is first, since only its hooks can still refuse then.
std::vector<RunPart> list_parts(const ModuleRef& model, const CheckpointOptions& options);

/// Refuses an optimizer whose rates fall on a plateau, unless their scheduler is in `state`.
void check_falls_are_saved(std::string_view caller, const CheckpointOptions& options);

/// Every rank must call it. Rank 0 gets the state of each part, with that of all ranks where they
/// differ.
std::map<std::string, StateDict> gather_parts(std::string_view caller, const Ranks& ranks,
                                              const std::vector<RunPart>& parts);

/// Checks this rank's share of the checkpoint against every part. A rank that the saved run did not
/// have keeps what is its own.
std::vector<Stateful::Commit> prepare_parts(std::string_view caller, const StoredCheckpoint& stored,
                                            int rank, const std::vector<RunPart>& parts);

}  // namespace thaw::detail
