// The values that stand for storages and tensors in the pickle of a torch.save file.
#pragma once

#include <map>
#include <optional>

#include "formats/pickle.h"

namespace thaw::detail {

/// The persistent id ("storage", type, key, location, count).
struct StorageId {
  std::string_view key;
  /// Empty for a type that libtorch's dense tensors do not have.
  std::optional<at::ScalarType> dtype;
  uint64_t element_bytes;
  uint64_t bytes;
  /// Early legacy files name a part of a storage: this is its first element.
  int64_t first;
};

/// Empty if `value` is not the id of a storage.
std::optional<StorageId> as_storage_id(const Source& source, const PyValue& value);

/// The bytes of each storage, by key.
using StorageTable = std::map<std::string_view, std::string_view>;

/// Whether `value` is a call that would make a tensor or a parameter, of any kind.
bool is_tensor_call(const PyValue& value);

/// Makes tensors that share their storages as the saved ones did.
class TensorRebuilder {
 public:
  TensorRebuilder(const Source& source, const StorageTable& table)
      : source_(source), table_(table) {}

  /// `name` is for errors. The view is checked against its storage. A tensor that is neither
  /// dense nor sparse becomes an empty meta tensor, with a warning.
  at::Tensor rebuild(const PyValue& call, std::string_view name);

 private:
  at::Tensor rebuild_sparse(const std::vector<const PyValue*>& arguments, std::string_view name);
  at::Tensor rebuild_view(const std::vector<const PyValue*>& arguments, bool has_dtype,
                          std::string_view name);
  c10::Storage storage(const StorageId& id, at::ScalarType dtype, std::string_view name);

  const Source& source_;
  const StorageTable& table_;
  std::map<std::pair<std::string_view, size_t>, c10::Storage> storages_;
};

}  // namespace thaw::detail
