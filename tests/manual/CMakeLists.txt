# The Nth C++ block of docs/PAGE.md becomes "PAGE/N.inc". The cases here include each one where it
# finds the names that it needs, and check what it did.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
file(GLOB cases CONFIGURE_DEPENDS *.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

set(blocks "")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  file(READ ${page} rest)
  set(number 0)
  while(rest MATCHES "```cpp\n")
    string(FIND "${rest}" "```cpp\n" start)
    math(EXPR start "${start} + 7")
    string(SUBSTRING "${rest}" ${start} -1 rest)
    string(FIND "${rest}" "```" length)
    string(SUBSTRING "${rest}" 0 ${length} code)
    math(EXPR number "${number} + 1")
    file(CONFIGURE OUTPUT blocks/${name}/${number}.inc CONTENT "@code@" @ONLY)
    list(APPEND blocks ${name}/${number}.inc)
  endwhile()
endforeach()

target_include_directories(test_manual PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/blocks ${PROJECT_SOURCE_DIR}/apps)
target_link_libraries(test_manual PRIVATE thaw::text)
if(THAW_BUILD_PARALLEL)
  target_sources(test_manual PRIVATE parallel.cpp)
  target_link_libraries(test_manual PRIVATE thaw::parallel)
endif()

add_test(NAME manual.complete COMMAND ${CMAKE_COMMAND} "-DBLOCKS=${blocks}" "-DCASES=${cases}"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/complete.cmake)
