// Moving weights out of a model and into it, under the names that PyTorch gives them.
//
// Loading writes to the model's tensors in place, so no other thread may use the model meanwhile.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/error.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>
#include <thaw/core/state_dict.h>

namespace thaw {

/// Parameters and buffers, in PyTorch's order. They are detached, and share the model's memory:
/// for a snapshot, call clone() on the result.
THAW_API StateDict state_dict(const ModuleRef& model);

/// Replaces the leading segments of names: {"fc", "head"} turns "fc.bias" into "head.bias". A
/// segment `*` stands for any one segment and `**` for any number; both sides have the same ones in
/// the same order, as in {"layers.*.attn", "blocks.*.attention"}. {"", "body"} adds a prefix.
struct Rename {
  std::string from;
  std::string to;
};

/// The names of the weights are changed in the order of these fields, and then by the hooks.
struct LoadOptions {
  /// Whether a missing or an unexpected name is an error.
  bool strict = true;
  /// Takes only the weights under this dotted path, and names them from there.
  std::string prefix;
  /// The first that fits a name is applied. One that is never applied is an error.
  std::vector<Rename> renames;
  /// Drops or adds a leading "module", "_orig_mod", "bert" or "roberta" if more names then match,
  /// drops a wrapper around a submodule, multiplies out weight_norm and pruning masks, reads
  /// "gamma" and "beta" as "weight" and "bias" where the model has only those, and lets either side
  /// lack "position_ids" and "num_batches_tracked".
  bool adapt_names = true;
  /// Names to leave out on both sides, such as a head that is being replaced.
  std::optional<Selector> exclude;
};

/// What a load did, or would have done. Names are as they stood after all renaming.
struct THAW_API LoadReport {
  /// The model's tensors that were given a value.
  std::vector<std::string> loaded;
  /// The model's tensors that the weights lack.
  std::vector<std::string> missing;
  /// Weights that the model has no place for.
  std::vector<std::string> unexpected;
  /// Weights that do not fit their place, by shape or type. Always an error.
  std::vector<std::string> mismatched;
  /// Names on either side that were excluded, or that are optional.
  std::vector<std::string> skipped;

  /// One line, such as `loaded 199 tensors; missing "head.weight", "head.bias"`.
  std::string summary() const;
};

/// The weights do not fit the model.
class THAW_API LoadError : public Error {
 public:
  LoadError(std::string_view cause, LoadReport report, std::string_view advice = {});
  const LoadReport& report() const { return *report_; }

 private:
  std::shared_ptr<const LoadReport> report_;  // Copying an exception must not throw.
};

/// Copies `weights` into the model, whose tensors keep their identity, dtype, device and
/// requires_grad. It is all or nothing. Also when not strict, these are a LoadError: a wrong shape,
/// values that the model's dtype cannot hold, unequal values for tied tensors, weights of which no
/// name matches, and weights that are the model's own memory. Any one name of a tied tensor is
/// enough to load it.
THAW_API LoadReport load_state_dict(const ModuleRef& model, const StateDict& weights,
                                    const LoadOptions& options = {});

/// Loads what read_state_dict would read from `path`, without a second copy of it in memory.
THAW_API LoadReport load_weights(const ModuleRef& model, const std::filesystem::path& path,
                                 const LoadOptions& options = {});

}  // namespace thaw
