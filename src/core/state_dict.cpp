#include <algorithm>
#include <iterator>

#include <thaw/core/state_dict.h>

#include "core/identity.h"
#include "core/messages.h"

namespace thaw {

using detail::fail;
using detail::quote;

std::map<std::string, std::string> StateDict::Metadata::shareable() const {
  std::map<std::string, std::string> entries;
  std::ranges::set_difference(*this, withheld, std::inserter(entries, entries.end()));
  return entries;
}

StateDict::StateDict(std::initializer_list<value_type> entries) {
  for (const auto& [name, tensor] : entries) insert(name, tensor);
}

size_t StateDict::position(std::string_view caller, std::string_view name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) {
    fail(caller, "no tensor is named ", quote(name), ".", detail::suggest(name, names()));
  }
  return found->second;
}

const at::Tensor& StateDict::at(std::string_view name) const {
  return entries_[position("StateDict::at", name)].second;
}

at::Tensor& StateDict::at(std::string_view name) {
  return entries_[position("StateDict::at", name)].second;
}

const at::Tensor* StateDict::find(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

void StateDict::insert(std::string name, at::Tensor tensor) {
  if (contains(name)) fail("StateDict::insert", "a tensor is already named ", quote(name), ".");
  set(std::move(name), std::move(tensor));
}

void StateDict::set(std::string name, at::Tensor tensor) {
  const auto [entry, is_new] = positions_.try_emplace(name, entries_.size());
  if (is_new) {
    entries_.emplace_back(std::move(name), std::move(tensor));
  } else {
    entries_[entry->second].second = std::move(tensor);
  }
}

bool StateDict::erase(std::string_view name) {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return false;
  const size_t erased = found->second;
  positions_.erase(found);
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(erased));
  for (auto& [_, index] : positions_) index -= index > erased ? 1 : 0;
  return true;
}

void StateDict::rename(std::string_view from, std::string to) {
  const size_t index = position("StateDict::rename", from);
  if (from == to) return;
  if (contains(to)) fail("StateDict::rename", "a tensor is already named ", quote(to), ".");
  positions_.erase(entries_[index].first);
  positions_.emplace(to, index);
  entries_[index].first = std::move(to);
}

StateDict StateDict::clone() const {
  StateDict result = *this;
  std::map<detail::ViewIdentity, at::Tensor> copies;
  for (auto& [_, tensor] : result.entries_) {
    if (!tensor.defined()) continue;
    at::Tensor& copy = copies[detail::ViewIdentity(tensor)];
    if (!copy.defined()) copy = tensor.detach().clone();
    tensor = copy;
  }
  return result;
}

std::vector<std::string> StateDict::names() const {
  std::vector<std::string> result;
  result.reserve(size());
  for (const auto& [name, _] : entries_) result.push_back(name);
  return result;
}

}  // namespace thaw
