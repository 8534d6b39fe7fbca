# What thaw::text links. Used by thaw's build and by its installed package.

# thaw_find_library(NAME TARGET HEADER): by its CMake package, which most distributions leave out,
# or else by its files. Adds NAME to thaw_missing if neither is there.
macro(thaw_find_library name target header)
  find_package(${name} QUIET)
  if(NOT TARGET ${target})
    find_path(${name}_INCLUDE_DIR ${header})
    find_library(${name}_LIBRARY ${name})
    if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
      add_library(${target} UNKNOWN IMPORTED)
      set_target_properties(${target} PROPERTIES
        IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
    else()
      list(APPEND thaw_missing ${name})
    endif()
  endif()
endmacro()

set(thaw_missing "")
thaw_find_library(sentencepiece sentencepiece sentencepiece_processor.h)
thaw_find_library(utf8proc utf8proc::utf8proc utf8proc.h)
# Not by Protobuf's own package, which fails on the stand-in target that PyPI's libtorch defines.
thaw_find_library(protobuf-lite protobuf::libprotobuf-lite google/protobuf/message_lite.h)
find_package(absl QUIET)
if(NOT TARGET absl::strings)
  list(APPEND thaw_missing Abseil)
endif()
list(JOIN thaw_missing " and " thaw_missing)
