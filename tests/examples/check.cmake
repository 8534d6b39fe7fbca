# Checks PROGRAM by EXAMPLE.cmake, in an empty folder under WORK. An example without such a script
# fails, and so does a script that expects nothing.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../support/programs.cmake)

set(folder ${WORK}/${EXAMPLE})
file(REMOVE_RECURSE ${folder})
file(MAKE_DIRECTORY ${folder})
include(${CMAKE_CURRENT_LIST_DIR}/${EXAMPLE}.cmake)
if(NOT expected_something)
  message(FATAL_ERROR "${EXAMPLE}.cmake expects nothing of its example")
endif()
