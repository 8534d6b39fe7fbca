// Views between tensors and Eigen matrices. Nothing is copied and strides are kept, so a write
// through either side shows on the other. Autograd sees none of it.
//
// This is the only header that includes Eigen (3.4 or 5), and thaw/thaw.h leaves it out.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include <ATen/core/Tensor.h>
#include <Eigen/Core>

#include <thaw/core/api.h>

namespace thaw {
namespace detail {

/// The first element, once the tensor has been found fit for such a view.
THAW_API void* viewable_data(std::string_view caller, const at::Tensor& tensor,
                             at::ScalarType dtype, int64_t dimensions, bool writable);

THAW_API at::Tensor view_memory(void* data, at::ScalarType dtype, at::IntArrayRef sizes,
                                at::IntArrayRef strides);

template <class Scalar>
inline constexpr at::ScalarType dtype_for =
    c10::CppTypeToScalarType<std::remove_const_t<Scalar>>::value;

template <class Scalar, class Plain>
using ConstLike = std::conditional_t<std::is_const_v<Scalar>, const Plain, Plain>;

/// An Eigen::Map that keeps the tensor's memory alive. As with any Map, assigning to it writes
/// the elements.
template <class Map>
class OwningMap : public Map {
 public:
  OwningMap(const Map& map, const at::Tensor& tensor) : Map(map), storage_(tensor.storage()) {}
  OwningMap(const OwningMap&) = default;

  using Map::operator=;
  OwningMap& operator=(const OwningMap& other) {
    if (this != &other) Map::operator=(other);
    return *this;
  }

 private:
  at::Storage storage_;
};

}  // namespace detail

/// A two-dimensional CPU tensor as an Eigen::Map that keeps its memory alive: as_matrix<float>(t)
/// to write, as_matrix<const float>(t) to read. Another dtype, device, layout or rank is an error.
/// So is a writable view of a tensor that requires a gradient, or whose elements share memory.
template <class Scalar>
auto as_matrix(const at::Tensor& tensor) {
  using Plain =
      Eigen::Matrix<std::remove_const_t<Scalar>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  using Map = Eigen::Map<detail::ConstLike<Scalar, Plain>, Eigen::Unaligned, Stride>;
  auto* data = static_cast<Scalar*>(detail::viewable_data(
      "as_matrix", tensor, detail::dtype_for<Scalar>, 2, !std::is_const_v<Scalar>));
  return detail::OwningMap<Map>(
      Map(data, tensor.size(0), tensor.size(1), Stride(tensor.stride(0), tensor.stride(1))),
      tensor);
}

/// Likewise a one-dimensional tensor, as a column vector.
template <class Scalar>
auto as_vector(const at::Tensor& tensor) {
  using Plain = Eigen::Matrix<std::remove_const_t<Scalar>, Eigen::Dynamic, 1>;
  using Map = Eigen::Map<detail::ConstLike<Scalar, Plain>, Eigen::Unaligned, Eigen::InnerStride<>>;
  auto* data = static_cast<Scalar*>(detail::viewable_data(
      "as_vector", tensor, detail::dtype_for<Scalar>, 1, !std::is_const_v<Scalar>));
  return detail::OwningMap<Map>(Map(data, tensor.size(0), Eigen::InnerStride<>(tensor.stride(0))),
                                tensor);
}

/// A matrix, array, Map, block or transpose as a tensor, which is one-dimensional for Eigen's
/// vector types. The tensor does not own the memory: it is valid until that is freed or resized.
template <class Dense>
at::Tensor as_tensor(Dense&& dense) {
  using Type = std::remove_cvref_t<Dense>;
  static_assert((Type::Flags & Eigen::DirectAccessBit) != 0,
                "thaw::as_tensor: this expression has no memory to view. Assign it to a matrix.");
  static_assert(
      std::is_lvalue_reference_v<Dense> || !std::is_base_of_v<Eigen::PlainObjectBase<Type>, Type>,
      "thaw::as_tensor: a temporary matrix would be gone before its view. Give it a name.");
  static_assert(!std::is_const_v<std::remove_pointer_t<decltype(dense.data())>>,
                "thaw::as_tensor: a tensor cannot be read-only. Copy the const matrix.");
  constexpr at::ScalarType dtype = detail::dtype_for<typename Type::Scalar>;
  if constexpr (Type::IsVectorAtCompileTime) {
    return detail::view_memory(dense.data(), dtype, {dense.size()}, {dense.innerStride()});
  } else {
    return detail::view_memory(dense.data(), dtype, {dense.rows(), dense.cols()},
                               {dense.rowStride(), dense.colStride()});
  }
}

}  // namespace thaw
