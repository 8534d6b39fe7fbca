# The private libraries that often come without a CMake package. Used by thaw's build and by its
# installed package.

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
thaw_find_library(onig oniguruma::onig oniguruma.h)
