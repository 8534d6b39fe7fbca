# Each example is a folder with a CMakeLists.txt of its own. consumer is a project by itself, which
# tests/package builds.
file(GLOB examples CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER examples EXCLUDE REGEX "/consumer/CMakeLists.txt$")
foreach(example IN LISTS examples)
  cmake_path(GET example PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
