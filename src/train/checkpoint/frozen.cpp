#include "train/checkpoint/frozen.h"

#include <set>

#include <thaw/core/tree.h>

#include "compat/tensor_note.h"
#include "core/adapter.h"
#include "core/checksum.h"
#include "core/identity.h"
#include "core/trainable.h"
#include "formats/dtypes.h"
#include "train/checkpoint/parts.h"

namespace thaw::detail {
namespace {

/// A smaller weight costs less to write again than a file of its own does.
constexpr size_t least_frozen_bytes = 16 << 10;

/// A note on a weight: what it was when a Checkpointer first saw it. Empty unless that was in an
/// adapter's base, since a run may have trained any other, and be the only one to hold it.
struct FirstFingerprint {
  std::string text;
};

/// Whatever has none is left to the writer of files, which takes it or says what is wrong.
bool has_fingerprint(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested()) return false;
  const DtypeNames* dtype = find_dtype(tensor.scalar_type());
  return !tensor.is_meta() && tensor.numel() > 0 && dtype && !dtype->safetensors.empty();
}

bool is_worth_a_file(const at::Tensor& tensor) {
  return has_fingerprint(tensor) && tensor.nbytes() >= least_frozen_bytes;
}

/// A fingerprint without its checksum.
std::string layout_of(const at::Tensor& tensor) {
  if (!has_fingerprint(tensor)) return "without dense values";
  std::string layout(find_dtype(tensor.scalar_type())->safetensors);
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    layout += (dim == 0 ? " " : "x") + std::to_string(tensor.size(dim));
  }
  return layout;
}

/// What is known of the tensors of one part, which holds a tied one under several names.
class FrozenList {
 public:
  FrozenList(const std::string& part, const StateDict& state) {
    for (const auto& [name, tensor] : state) {
      if (!has_fingerprint(tensor)) continue;
      Entry& entry = entries_[ViewIdentity(tensor)];
      if (entry.names.empty()) entry.file = frozen_file(part, entries_.size());
      entry.names.push_back(name);
    }
  }

  /// Does nothing if the part has no such tensor.
  void add(const at::Tensor& tensor, const std::string& fingerprint, bool has_file) {
    const auto found = entries_.find(ViewIdentity(tensor));
    if (found == entries_.end()) return;
    for (const auto& name : found->second.names) {
      weights.insert_or_assign(name, FrozenWeight{fingerprint, has_file ? found->second.file : ""});
    }
  }

  FrozenWeights weights;

 private:
  struct Entry {
    std::vector<std::string> names;
    std::string file;
  };
  std::map<ViewIdentity, Entry> entries_;
};

FrozenWeights frozen_in_model(const std::string& part, const StateDict& state,
                              const ModuleRef& model) {
  FrozenList list(part, state);
  for (const auto& [name, parameter] : named_parameters(model)) {
    if (is_trainable(parameter) || !has_fingerprint(parameter) || list.weights.contains(name))
      continue;
    const auto* first = is_adapter_base(parameter) ? note_on<FirstFingerprint>(parameter) : nullptr;
    if (first == nullptr && !is_worth_a_file(parameter)) continue;
    const std::string fingerprint = fingerprint_of(parameter);
    const bool is_base = first != nullptr && first->text == fingerprint;
    if (is_base || is_worth_a_file(parameter)) list.add(parameter, fingerprint, !is_base);
  }
  // A large buffer is mostly a constant table, but not reason enough to spread a model over files.
  if (list.weights.empty()) return {};
  for (const auto& [_, buffer] : named_buffers(model)) {
    if (is_worth_a_file(buffer)) list.add(buffer, fingerprint_of(buffer), /*has_file=*/true);
  }
  return std::move(list.weights);
}

/// Such as a moving average holds.
FrozenWeights copies_of_frozen(const std::string& part, const StateDict& state,
                               const FrozenWeights& of_model) {
  std::set<std::string> known;
  for (const auto& [_, weight] : of_model) known.insert(weight.fingerprint);
  FrozenList list(part, state);
  for (const auto& [_, tensor] : state) {
    if (known.empty() || !is_worth_a_file(tensor)) continue;
    const std::string fingerprint = fingerprint_of(tensor);
    if (known.contains(fingerprint)) list.add(tensor, fingerprint, /*has_file=*/true);
  }
  return std::move(list.weights);
}

}  // namespace

std::string fingerprint_of(const at::Tensor& tensor) {
  if (!has_fingerprint(tensor)) return layout_of(tensor);
  const at::Tensor plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  return layout_of(plain) + " " +
         checksum({static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
}

void note_bases(const std::vector<RunPart>& parts) {
  for (const auto& part : parts) {
    const ModuleRef* model = model_of(*part.state);
    if (model == nullptr) continue;
    for (const auto& [_, parameter] : named_parameters(*model)) {
      if (!parameter.is_leaf() || note_on<FirstFingerprint>(parameter) != nullptr) continue;
      set_note(parameter,
               FirstFingerprint{is_adapter_base(parameter) ? fingerprint_of(parameter) : ""});
    }
  }
}

std::map<std::string, FrozenWeights> find_frozen(const std::vector<RunPart>& parts,
                                                 const std::map<std::string, StateDict>& states) {
  std::map<std::string, FrozenWeights> frozen;
  for (const auto& part : parts) {
    const StateDict& state = states.at(part.name);
    if (const ModuleRef* model = model_of(*part.state)) {
      frozen[part.name] = frozen_in_model(part.name, state, *model);
    } else if (part.name.starts_with("state.") && !part.state->is_per_rank()) {
      frozen[part.name] = copies_of_frozen(part.name, state, frozen[part_name::model]);
    }
  }
  std::erase_if(frozen, [](const auto& entry) { return entry.second.empty(); });
  return frozen;
}

std::optional<std::string> find_layout_difference(const FrozenWeights& saved,
                                                  const StateDict& own) {
  for (const auto& [name, weight] : saved) {
    const at::Tensor* tensor = own.find(name);
    if (tensor == nullptr) return "this one has no " + quote(name);
    const std::string layout = weight.fingerprint.substr(0, weight.fingerprint.rfind(' '));
    if (layout != layout_of(*tensor)) {
      return concat(quote(name), " is ", printable(layout), " there and ", layout_of(*tensor),
                    " here");
    }
  }
  return std::nullopt;
}

}  // namespace thaw::detail
