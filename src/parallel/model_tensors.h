// A model's tensors, each once however many names it has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <thaw/core/tree.h>

namespace thaw::detail {

class ModelTensors {
 public:
  struct Entry {
    std::string name;
    at::Tensor tensor;
    /// For a parameter: a step uses only some of its rows.
    bool is_table = false;
    /// For a buffer: the module that holds it, among `modules_`.
    size_t module = 0;
  };

  explicit ModelTensors(const ModuleRef& model);

  /// Whether the model still has these tensors, in these shapes. It builds no name, so it is cheap
  /// enough for every step.
  bool describes(const ModuleRef& model) const;

  const std::vector<Entry>& parameters() const { return parameters_; }
  const std::vector<Entry>& buffers() const { return buffers_; }
  std::optional<size_t> position_of(const at::Tensor& parameter) const;
  /// The positions of those whose module is in training mode.
  std::vector<size_t> live_buffers() const;

  /// A line for each tensor, and its hash.
  const std::string& description() const { return description_; }
  uint64_t hash() const { return hash_; }

 private:
  /// What must stay the same, beside the tree.
  std::vector<int64_t> forms() const;

  std::vector<ModuleRef> modules_;
  std::vector<Entry> parameters_, buffers_;
  std::unordered_map<const void*, size_t> positions_;
  uint64_t tree_;
  std::vector<int64_t> forms_;
  std::string description_;
  uint64_t hash_ = 0;
};

}  // namespace thaw::detail
