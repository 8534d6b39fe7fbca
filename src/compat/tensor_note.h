// A value that travels with a parameter, as an attribute would in Python.
//
// It lasts as long as the tensor, through set_data, casts and moves. A clone or a view has none.
#pragma once

#include <any>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Null if the tensor has no note of that type, unless `create` asks for an empty one.
THAW_API std::any* find_note(const at::Tensor& leaf, const std::type_info& type, bool create);

/// A tensor has at most one note of each type.
template <class Note>
Note* note_on(const at::Tensor& leaf) {
  return std::any_cast<Note>(find_note(leaf, typeid(Note), /*create=*/false));
}

template <class Note>
void set_note(const at::Tensor& leaf, Note note) {
  *find_note(leaf, typeid(Note), /*create=*/true) = std::move(note);
}

}  // namespace thaw::detail
