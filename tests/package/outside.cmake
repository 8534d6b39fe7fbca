# Building examples/consumer away from thaw's own build. SOURCE and BUILD are thaw's folders.
#
# Every test starts from an empty folder at the same path, so that a compiler cache serves the
# later ones with what the first compiled. A test that fails leaves its folder to look at.

include(${WORK}/settings.cmake)
set(scratch ${WORK}/scratch)
set(consumer_build ${scratch}/build)
file(REMOVE_RECURSE ${scratch})
file(COPY ${SOURCE}/examples/consumer DESTINATION ${scratch})

set(configure ${CMAKE_COMMAND} -C ${WORK}/settings.cmake -B ${consumer_build} --no-warn-unused-cli
  -D CMAKE_BUILD_TYPE=Debug -D CMAKE_CXX_FLAGS_DEBUG=-O0 -D CMAKE_UNITY_BUILD=ON
  -D CMAKE_EXPORT_COMPILE_COMMANDS=ON -D CMAKE_CXX_SCAN_FOR_MODULES=OFF)

# expect(PASS|FAIL TEXT COMMAND...): the command ends that way, and its output contains TEXT.
function(expect outcome text)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE errors)
  string(APPEND log "${errors}")
  set(ended FAIL)
  if(status EQUAL 0)
    set(ended PASS)
  endif()
  string(REGEX REPLACE "[ \n]+" " " unwrapped "${log}")
  string(FIND "${unwrapped}" "${text}" place)
  if(NOT ended STREQUAL outcome OR place EQUAL -1)
    list(JOIN ARGN " " command)
    message(NOTICE "${command}\n${log}")
    message(FATAL_ERROR "Expected ${outcome} with \"${text}\". The command ended with ${status}.")
  endif()
endfunction()

# What a user of the library would have checked out, uncommitted changes included.
function(copy_library_sources destination)
  foreach(entry IN ITEMS CMakeLists.txt LICENSE cmake include src)
    file(COPY ${SOURCE}/${entry} DESTINATION ${destination})
  endforeach()
endfunction()

function(check_no_flags_leak)
  file(READ ${consumer_build}/compile_commands.json entries)
  string(REGEX MATCHALL "\"command\": [^\n]*CMakeFiles/(train|encode)\\.dir[^\n]*" commands
    "${entries}")
  if(NOT commands)
    message(FATAL_ERROR "compile_commands.json does not list the consumer's programs")
  endif()
  string(REPLACE "${CMAKE_CXX_FLAGS}" "" commands "${commands}")
  if(commands MATCHES " (-W|-fvisibility|-include|-fopenmp|-march)[^ ]*")
    message(FATAL_ERROR "${CMAKE_MATCH_0} reached the consumer: ${commands}")
  endif()
endfunction()

# check_consumer(CMAKE_ARGUMENT...): configures, builds and runs it.
function(check_consumer)
  set(jobs "$ENV{THAW_JOBS}")
  if(NOT jobs)
    cmake_host_system_information(RESULT jobs QUERY NUMBER_OF_LOGICAL_CORES)
  endif()
  expect(PASS "" ${configure} -S ${scratch}/consumer ${ARGN})
  check_no_flags_leak()
  expect(PASS "" ${CMAKE_COMMAND} --build ${consumer_build} --parallel ${jobs})
  expect(PASS "step 1: hidden 8 x 16, body frozen step 2: hidden 8 x 16, body training"
    ${consumer_build}/train)
  if(THAW_BUILD_TEXT)
    expect(PASS " tokens, each a vector of "
      ${consumer_build}/encode ${SOURCE}/tests/fixtures/models/tiny-xlm-roberta "Hello there")
  endif()
endfunction()

# install_and_move(BUILD_FOLDER CONFIGURATION): sets `prefix` and `package` to the moved folders.
function(install_and_move build configuration)
  set(moved "${scratch}/moved prefix")
  expect(PASS "" ${CMAKE_COMMAND} --install ${build} --prefix ${scratch}/prefix
    --config ${configuration})
  file(RENAME ${scratch}/prefix ${moved})
  file(GLOB_RECURSE config ${moved}/*/thawConfig.cmake)
  cmake_path(GET config PARENT_PATH package)
  file(GLOB scripts ${package}/*.cmake)
  foreach(script IN LISTS scripts)
    file(READ ${script} text)
    foreach(folder IN ITEMS ${SOURCE} ${BUILD})
      string(FIND "${text}" "${folder}/" place)
      if(NOT place EQUAL -1)
        message(FATAL_ERROR "${script} names ${folder}")
      endif()
    endforeach()
  endforeach()
  set(prefix ${moved} PARENT_SCOPE)
  set(package ${package} PARENT_SCOPE)
endfunction()
