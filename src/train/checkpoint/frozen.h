// The weights that a checkpoint does not write again.
//
// A large frozen weight has a file to itself, which the next checkpoint takes over as a hard link
// if the weight is the same. So each checkpoint is whole on its own, and removing one never harms
// another. The base of an adapter has no file at all: the program that resumes must bring it.
//
// What is the same is told from the values alone, at every save.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <thaw/core/module_ref.h>
#include <thaw/core/state_dict.h>

#include "train/checkpoint/manifest.h"

namespace thaw::detail {

struct RunPart;

/// Its dtype, its shape and the checksum of its values: "F32 384x1536 9f0c...".
std::string fingerprint_of(const at::Tensor& tensor);

/// Remembers the base of each adapter in these parts as it is now. A weight of it that changes
/// later is saved like any other frozen one.
void note_bases(const std::vector<RunPart>& parts);

/// For each part that has any. `states` are those of the parts.
std::map<std::string, FrozenWeights> find_frozen(const std::vector<RunPart>& parts,
                                                 const std::map<std::string, StateDict>& states);

/// The first of `saved` that `own` lacks, or has in another dtype or shape, as a clause.
std::optional<std::string> find_layout_difference(const FrozenWeights& saved, const StateDict& own);

}  // namespace thaw::detail
