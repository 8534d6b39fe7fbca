# Each example is a folder with a CMakeLists.txt of its own.
file(GLOB examples CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(example IN LISTS examples)
  cmake_path(GET example PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
