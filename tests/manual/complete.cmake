# Every C++ block of the manual is included by one of the CASES.
cmake_minimum_required(VERSION 3.25)

if(NOT BLOCKS)
  message(FATAL_ERROR "No C++ block was found in docs/")
endif()
foreach(case IN LISTS CASES)
  file(STRINGS ${case} included REGEX "^#include \".*\\.inc\"")
  list(TRANSFORM included REPLACE "^#include \"(.*)\".*" "\\1")
  list(REMOVE_ITEM BLOCKS ${included})
endforeach()
if(BLOCKS)
  message(FATAL_ERROR "No case in tests/manual includes these blocks of docs/: ${BLOCKS}")
endif()
