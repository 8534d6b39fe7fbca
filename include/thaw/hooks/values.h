// What a forward takes or returns besides the tensors that hooks see. Nothing here is for direct
// use.
#pragma once

#include <memory>
#include <ranges>
#include <string>

#include <thaw/hooks/tensors.h>

namespace thaw::detail {

struct OtherValues {
  /// Equal where the values, and the structure around the tensors, are.
  std::string bytes;
  bool has_numbers = false;
  /// There is something that cannot be compared, such as a pointer or a class.
  bool is_opaque = false;

  template <class T>
  void add(T& value) {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::is_same_v<T, at::Tensor> || std::is_same_v<T, std::optional<at::Tensor>> ||
                  std::is_empty_v<T>) {
      return;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      has_numbers = true;
      append(value);
    } else if constexpr (requires { HookFields<T>::of(value); }) {
      auto fields = HookFields<T>::of(value);
      add(fields);
      const size_t listed = std::apply([](auto&... f) { return (sizeof(f) + ... + 0); }, fields);
      is_opaque = is_opaque || sizeof(T) >= listed + alignof(T);
    } else if constexpr (is_instance<Plain, std::optional>) {
      append(value.has_value());
      if (value) add(*value);
    } else if constexpr (is_instance<Plain, std::weak_ptr>) {
      is_opaque = is_opaque || !value.expired();
    } else if constexpr (std::is_pointer_v<T> || is_instance<Plain, std::shared_ptr>) {
      is_opaque = is_opaque || value != nullptr;
    } else if constexpr (is_instance<Plain, std::tuple> || is_instance<Plain, std::pair>) {
      std::apply([&](auto&... elements) { (add(elements), ...); }, value);
    } else if constexpr (is_opened_by_hooks<T> || holds_numbers<T>) {
      append(std::ranges::size(value));
      for (auto&& element : value) add(element);
    } else {
      is_opaque = true;
    }
  }

 private:
  template <class T>
  static constexpr bool is_opened_by_hooks =
      std::ranges::sized_range<T> && (is_instance<T, std::vector> || requires {
        typename T::mapped_type;
      } || requires { std::tuple_size<T>::value; });
  template <class T>
  static constexpr bool holds_numbers = requires {
    requires std::ranges::sized_range<T> && std::is_arithmetic_v<typename T::value_type>;
  };

  template <class Number>
  void append(Number number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }
};

}  // namespace thaw::detail
