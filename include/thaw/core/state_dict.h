// Named tensors in a fixed order: what a weights file holds, and what a model is loaded from.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw {

/// Iterates as (name, tensor) in the order of insertion. A copy shares its tensors' memory.
class THAW_API StateDict {
 public:
  using value_type = std::pair<std::string, at::Tensor>;
  using const_iterator = std::vector<value_type>::const_iterator;

  /// Text by name.
  struct Metadata : std::map<std::string, std::string> {
    using map::map;
    Metadata(map entries) : map(std::move(entries)) {}

    /// The entries that are not withheld.
    THAW_API std::map<std::string, std::string> shareable() const;

    /// The entries that came out of a torch.save file, where scripts leave their paths and keys.
    /// While one has this value, write_safetensors writes it only on request.
    std::map<std::string, std::string> withheld;
  };

  StateDict() = default;
  StateDict(std::initializer_list<value_type> entries);

  /// A missing name is an error that suggests the nearest ones.
  const at::Tensor& at(std::string_view name) const;
  at::Tensor& at(std::string_view name);
  /// Null if the name is missing. Valid until an entry is added or removed.
  const at::Tensor* find(std::string_view name) const;
  bool contains(std::string_view name) const { return find(name) != nullptr; }

  /// Appends an entry. A name that is already there is an error.
  void insert(std::string name, at::Tensor tensor);
  /// Appends an entry, or replaces the tensor of an existing one.
  void set(std::string name, at::Tensor tensor);
  /// Returns whether the name was there.
  bool erase(std::string_view name);
  /// Keeps the entry's place. `from` must exist and `to` must not.
  void rename(std::string_view from, std::string to);

  /// A snapshot with memory of its own, which later training does not change. Tied tensors stay
  /// tied.
  [[nodiscard]] StateDict clone() const;

  std::vector<std::string> names() const;
  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  const_iterator begin() const { return entries_.begin(); }
  const_iterator end() const { return entries_.end(); }

  /// Text that travels with the tensors, as in a safetensors header.
  Metadata& metadata() { return metadata_; }
  const Metadata& metadata() const { return metadata_; }

 private:
  size_t position(std::string_view caller, std::string_view name) const;

  std::vector<value_type> entries_;
  std::map<std::string, size_t, std::less<>> positions_;
  Metadata metadata_;
};

}  // namespace thaw
