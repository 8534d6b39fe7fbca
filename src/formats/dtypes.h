// What each file format calls libtorch's element types.
#pragma once

#include <algorithm>
#include <string_view>

#include <c10/core/ScalarType.h>

namespace thaw::detail {

/// A name is empty where the format has none.
struct DtypeNames {
  at::ScalarType dtype;
  std::string_view safetensors;
  std::string_view python;
  std::string_view storage_class;
};

/// In the order in which the reference writer lays out a safetensors file. The widest come first,
/// which keeps every tensor aligned.
inline constexpr DtypeNames dtype_names[] = {
    {at::kComplexDouble, "", "complex128", "ComplexDoubleStorage"},
    {at::kUInt64, "U64", "uint64", ""},
    {at::kLong, "I64", "int64", "LongStorage"},
    {at::kDouble, "F64", "float64", "DoubleStorage"},
    {at::kComplexFloat, "C64", "complex64", "ComplexFloatStorage"},
    {at::kComplexHalf, "", "complex32", ""},
    {at::kFloat, "F32", "float32", "FloatStorage"},
    {at::kUInt32, "U32", "uint32", ""},
    {at::kInt, "I32", "int32", "IntStorage"},
    {at::kBFloat16, "BF16", "bfloat16", "BFloat16Storage"},
    {at::kHalf, "F16", "float16", "HalfStorage"},
    {at::kUInt16, "U16", "uint16", ""},
    {at::kShort, "I16", "int16", "ShortStorage"},
    {at::kFloat8_e5m2fnuz, "F8_E5M2FNUZ", "float8_e5m2fnuz", ""},
    {at::kFloat8_e4m3fnuz, "F8_E4M3FNUZ", "float8_e4m3fnuz", ""},
    {at::kFloat8_e8m0fnu, "F8_E8M0", "float8_e8m0fnu", ""},
    {at::kFloat8_e4m3fn, "F8_E4M3", "float8_e4m3fn", ""},
    {at::kFloat8_e5m2, "F8_E5M2", "float8_e5m2", ""},
    {at::kChar, "I8", "int8", "CharStorage"},
    {at::kByte, "U8", "uint8", "ByteStorage"},
    {at::kBool, "BOOL", "bool", "BoolStorage"},
};

/// The row whose `column` is `name`, or null.
inline const DtypeNames* find_dtype(std::string_view DtypeNames::* column, std::string_view name) {
  const auto* row = std::ranges::find(dtype_names, name, column);
  return name.empty() || row == std::end(dtype_names) ? nullptr : row;
}

inline const DtypeNames* find_dtype(at::ScalarType dtype) {
  const auto* row = std::ranges::find(dtype_names, dtype, &DtypeNames::dtype);
  return row == std::end(dtype_names) ? nullptr : row;
}

}  // namespace thaw::detail
