# An installed thaw::hook_all works with this compiler, under ASan, and with g++. A program that has
# it only in part is harmless.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/outside.cmake)

install_and_move(${BUILD} ${CONFIG})
set(ENV{ASAN_OPTIONS} detect_leaks=0)

function(check_project)
  file(REMOVE_RECURSE ${consumer_build})
  expect(PASS "" ${configure} -S ${SOURCE}/tests/package/hook_all -D thaw_ROOT=${prefix} ${ARGN})
  expect(PASS "" ${CMAKE_COMMAND} --build ${consumer_build} --parallel 2)
  execute_process(COMMAND ${consumer_build}/whole OUTPUT_VARIABLE output)
  if(NOT output STREQUAL "edited to 7\n")
    message(FATAL_ERROR "The block was not hooked: ${output}")
  endif()
  foreach(program IN ITEMS mixed mixed_shared)
    expect(PASS "not linked to thaw::hook_all. edited to 7" ${consumer_build}/${program})
  endforeach()
endfunction()

check_project(-D "CMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS} -fsanitize=address")
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH tools)
file(GLOB gcc ${tools}/*-linux-gnu-g++)
if(gcc AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  list(GET gcc 0 gcc)
  # With its own linker, which looks for the libraries of libraries only where it is told to.
  string(REPLACE "-fuse-ld=lld" "-Wl,-rpath-link,${tools}/../lib" flags "${CMAKE_EXE_LINKER_FLAGS}")
  check_project(-D CMAKE_CXX_COMPILER=${gcc} -D "CMAKE_EXE_LINKER_FLAGS=${flags}")
endif()
file(REMOVE_RECURSE ${scratch})
