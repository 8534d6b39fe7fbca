# The Nth C++ block of docs/PAGE.md becomes "PAGE/N.inc". The cases here include each one where it
# finds the names that it needs, and check what it did.
include(blocks.cmake)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
list(FILTER pages EXCLUDE REGEX "/tutorial\\.md$")
file(GLOB cases CONFIGURE_DEPENDS *.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

set(blocks "")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  thaw_extract_blocks(${page} cpp blocks/${name})
  list(TRANSFORM extracted REPLACE "^blocks/" "")
  list(APPEND blocks ${extracted})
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
add_test(NAME manual.links COMMAND ${CMAKE_COMMAND} -D SOURCE=${PROJECT_SOURCE_DIR}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/links.cmake)

# The tutorial is a project of its own, built with the settings of tests/package.
if(THAW_INSTALL)
  add_test(NAME package.tutorial COMMAND ${CMAKE_COMMAND}
    -D BUILD=${PROJECT_BINARY_DIR} -D CONFIG=$<CONFIG> -D WORK=${CMAKE_CURRENT_BINARY_DIR}/tutorial
    -D SETTINGS=${PROJECT_BINARY_DIR}/tests/package/settings.cmake
    -P ${CMAKE_CURRENT_SOURCE_DIR}/tutorial.cmake)
  set_tests_properties(package.tutorial PROPERTIES RESOURCE_LOCK package)
endif()
