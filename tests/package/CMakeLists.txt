# thaw as another project sees it. Each test is a CMake script; outside.cmake holds what they share.

function(thaw_add_script_test name)
  add_test(NAME package.${name} COMMAND ${CMAKE_COMMAND}
    -D SOURCE=${PROJECT_SOURCE_DIR} -D BUILD=${PROJECT_BINARY_DIR}
    -D WORK=${CMAKE_CURRENT_BINARY_DIR} -D CONFIG=$<CONFIG> -D GIT=${GIT_EXECUTABLE}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cmake)
  set_tests_properties(package.${name} PROPERTIES RESOURCE_LOCK package TIMEOUT 1800)
endfunction()

# The outside projects get this build's compiler and dependencies, and nothing else from it.
find_program(THAW_CCACHE ccache)
if(THAW_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${THAW_CCACHE})
endif()
set(settings "")
foreach(variable IN ITEMS CMAKE_GENERATOR CMAKE_MAKE_PROGRAM CMAKE_CXX_COMPILER
    CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CXX_FLAGS CMAKE_EXE_LINKER_FLAGS CMAKE_SHARED_LINKER_FLAGS
    CMAKE_PREFIX_PATH Torch_DIR Eigen3_DIR spdlog_DIR hwy_DIR nlohmann_json_DIR sentencepiece_DIR
    utf8proc_DIR absl_DIR THAW_PROTOC THAW_RAPIDJSON_INCLUDE_DIR THAW_XXHASH_INCLUDE_DIR
    THAW_BUILD_TEXT THAW_BUILD_PARALLEL)
  string(APPEND settings "set(${variable} [==[${${variable}}]==] CACHE STRING \"\")\n")
endforeach()
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/settings.cmake "${settings}")

find_package(Git QUIET)
foreach(name IN ITEMS levels installed hook_all torch_version fetch_content subdirectory)
  thaw_add_script_test(${name})
endforeach()
if(NOT GIT_FOUND)
  set_tests_properties(package.fetch_content PROPERTIES DISABLED ON)
endif()
if(NOT THAW_INSTALL)
  set_tests_properties(package.installed package.hook_all package.torch_version PROPERTIES DISABLED ON)
endif()

include(headers.cmake)

# Never built: it gives the linter the flags for the consumer's sources.
file(GLOB consumer_sources ${PROJECT_SOURCE_DIR}/examples/consumer/*.cpp hook_all/*.cpp)
add_library(thaw_consumer_lint OBJECT EXCLUDE_FROM_ALL ${consumer_sources})
thaw_torch_target(thaw_consumer_lint thaw_test_pch)
target_link_libraries(thaw_consumer_lint PRIVATE thaw_test_support)
