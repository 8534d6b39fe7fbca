# What thaw::text links. Used by thaw's build and by its installed package, after Libraries.cmake.

thaw_find_library(sentencepiece sentencepiece sentencepiece_processor.h)
thaw_find_library(utf8proc utf8proc::utf8proc utf8proc.h)
# Not by Protobuf's own package, which fails on the stand-in target that PyPI's libtorch defines.
thaw_find_library(protobuf-lite protobuf::libprotobuf-lite google/protobuf/message_lite.h)
find_package(absl QUIET)
if(NOT TARGET absl::strings)
  list(APPEND thaw_missing Abseil)
endif()
list(JOIN thaw_missing " and " thaw_missing)
