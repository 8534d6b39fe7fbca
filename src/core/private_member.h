// Access to the few private members of libtorch that thaw needs, by the one way that the language
// allows: an explicit instantiation may name any member. If libtorch renames one, this fails to
// compile.
//
//     struct Name { friend auto member_pointer(Name); };
//     template struct PrivateMember<Name, &torch::nn::Module::name_>;
//     module.*member_pointer(Name{})
#pragma once

namespace thaw::detail {

template <class Tag, auto Pointer>
struct PrivateMember {
  friend auto member_pointer(Tag /*tag*/) { return Pointer; }
};

}  // namespace thaw::detail
