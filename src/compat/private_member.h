// Access to the few private members of libtorch that thaw needs, by the one way that the language
// allows: an explicit instantiation may name any member. If libtorch renames one, this fails to
// compile.
#pragma once

namespace thaw::detail {

template <class Tag, auto Pointer>
struct PrivateMember {
  friend auto member_pointer(Tag /*tag*/) { return Pointer; }
};

}  // namespace thaw::detail

/// In thaw::detail, after which `object.*member_pointer(Tag{})` is that member.
#define THAW_PRIVATE_MEMBER(Tag, member) \
  struct Tag {                           \
    friend auto member_pointer(Tag tag); \
  };                                     \
  template struct PrivateMember<Tag, member>
