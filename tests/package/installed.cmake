# find_package(thaw) works from a prefix that was moved after the install.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/outside.cmake)

install_and_move(${BUILD} ${CONFIG})
check_consumer(-D thaw_ROOT=${prefix})
if(EXISTS ${BUILD}/bin/thaw-finetune)
  expect(PASS "--train" ${prefix}/bin/thaw-finetune --help)
  expect(PASS "--input" ${prefix}/bin/thaw-predict --help)
endif()

file(WRITE ${scratch}/picky/CMakeLists.txt [[
cmake_minimum_required(VERSION 3.25)
project(picky LANGUAGES CXX)
find_package(thaw REQUIRED COMPONENTS vision)
]])
expect(FAIL "built without thaw::vision"
  ${configure} --fresh -S ${scratch}/picky -D thaw_ROOT=${prefix})
file(REMOVE_RECURSE ${scratch})
