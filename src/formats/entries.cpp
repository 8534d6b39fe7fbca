#include "formats/entries.h"

#include <set>

namespace thaw::detail {

ViewIdentity::ViewIdentity(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.numel() == 0 ||
      tensor.is_meta() || !tensor.has_storage()) {
    facts_ = {reinterpret_cast<intptr_t>(tensor.unsafeGetTensorImpl())};
    return;
  }
  facts_ = {reinterpret_cast<intptr_t>(tensor.const_data_ptr()),
            static_cast<int64_t>(tensor.device().type()),
            tensor.device().index(),
            static_cast<int64_t>(tensor.scalar_type()),
            tensor.is_conj(),
            tensor.is_neg()};
  facts_.insert(facts_.end(), tensor.sizes().begin(), tensor.sizes().end());
  facts_.insert(facts_.end(), tensor.strides().begin(), tensor.strides().end());
}

StateDict entries_under(const StateDict& tensors, std::string_view path) {
  StateDict part;
  part.metadata() = tensors.metadata();
  for (const auto& [name, tensor] : tensors) {
    if (is_within(name, path)) part.insert(std::string(relative_path(name, path)), tensor);
  }
  return part;
}

std::vector<std::string> leading_paths(const std::vector<std::string>& names) {
  constexpr size_t deepest = 3;
  std::vector<std::string> paths;
  std::set<std::string_view> seen;
  for (size_t depth = 1; depth <= deepest; ++depth) {
    for (const std::string_view name : names) {
      size_t end = name.find('.');
      for (size_t i = 1; i < depth && end != name.npos; ++i) end = name.find('.', end + 1);
      const auto path = name.substr(0, end);
      if (end != name.npos && seen.insert(path).second) paths.emplace_back(path);
    }
  }
  return paths;
}

}  // namespace thaw::detail
