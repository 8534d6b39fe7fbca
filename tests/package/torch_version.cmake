# A libtorch that cannot work is refused at configure time, with both versions named.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/outside.cmake)

function(pretend_libtorch version)
  file(WRITE ${scratch}/torch/TorchConfig.cmake "add_library(torch INTERFACE IMPORTED)\n")
  file(WRITE ${scratch}/torch/TorchConfigVersion.cmake
    "set(PACKAGE_VERSION ${version})\nset(PACKAGE_VERSION_COMPATIBLE TRUE)\n")
endfunction()
list(APPEND configure --fresh -D Torch_DIR=${scratch}/torch)

pretend_libtorch(2.7.1)
expect(FAIL "thaw needs libtorch 2.8 or newer, but found 2.7.1" ${configure} -S ${SOURCE})
pretend_libtorch(2.8.0a0)
expect(PASS "" ${configure} -S ${SOURCE})

install_and_move(${BUILD} ${CONFIG})
pretend_libtorch(99.0.0)
expect(FAIL "but the project uses 99.0.0"
  ${configure} -S ${scratch}/consumer -D thaw_ROOT=${prefix})
file(REMOVE_RECURSE ${scratch})
