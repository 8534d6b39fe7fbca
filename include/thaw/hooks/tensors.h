// How hooks find the tensors in a forward's arguments and result.
//
// A hook sees them as one flat list, in the order written. Tuples, pairs, arrays, vectors, maps,
// optionals and structs with a HookFields are opened; any other value passes by unseen. An
// undefined tensor, or an empty optional<Tensor>, keeps its place in the list.
#pragma once

#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include <ATen/core/Tensor.h>

namespace thaw {

using Tensors = std::vector<at::Tensor>;

/// Specialise this to let hooks see into a struct of your own:
///
///     template <>
///     struct thaw::HookFields<Detections> {
///       static auto of(Detections& d) { return std::tie(d.boxes, d.scores); }
///     };
template <class T>
struct HookFields {};

namespace detail {

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template<Arguments...>, Template> = true;

/// Calls visit(at::Tensor&) on each tensor in `value`.
template <class T, class Visit>
void visit_tensors([[maybe_unused]] T& value, [[maybe_unused]] Visit& visit) {
  if constexpr (std::is_const_v<T> || std::is_same_v<T, std::tuple<>>) {
    return;  // The first is held by reference, and not ours to change.
  } else if constexpr (std::is_same_v<T, at::Tensor>) {
    visit(value);
  } else if constexpr (requires { HookFields<T>::of(value); }) {
    auto fields = HookFields<T>::of(value);
    visit_tensors(fields, visit);
  } else if constexpr (std::is_same_v<T, std::optional<at::Tensor>>) {
    at::Tensor tensor = value.value_or(at::Tensor());
    visit(tensor);
    if (value || tensor.defined()) value = std::move(tensor);
  } else if constexpr (is_instance<T, std::optional>) {
    if (value) visit_tensors(*value, visit);
  } else if constexpr (is_instance<T, std::vector>) {
    if constexpr (!std::is_arithmetic_v<typename T::value_type>) {
      for (auto& element : value) visit_tensors(element, visit);
    }
  } else if constexpr (requires {
                         typename T::mapped_type;
                         value.begin()->second;
                       }) {
    for (auto& entry : value) visit_tensors(entry.second, visit);
  } else if constexpr (requires {
                         std::tuple_size<T>::value;
                         std::get<0>(value);
                       }) {
    std::apply([&](auto&... elements) { (visit_tensors(elements, visit), ...); }, value);
  }
}

template <class T>
Tensors collect_tensors(T& value) {
  Tensors tensors;
  auto append = [&](const at::Tensor& tensor) { tensors.push_back(tensor); };
  visit_tensors(value, append);
  return tensors;
}

/// Puts `tensors` into the places of `value`, and returns how many places it has.
template <class T>
size_t assign_tensors(T& value, const Tensors& tensors) {
  if constexpr (std::is_same_v<T, Tensors>) value.resize(tensors.size());
  size_t count = 0;
  auto assign = [&](at::Tensor& place) {
    if (count < tensors.size()) place = tensors[count];
    ++count;
  };
  visit_tensors(value, assign);
  return count;
}

/// Returns the tensors, and leaves undefined ones in their places.
template <class T>
Tensors take_tensors(T& value) {
  Tensors tensors = collect_tensors(value);
  assign_tensors(value, Tensors(tensors.size()));
  return tensors;
}

}  // namespace detail
}  // namespace thaw
