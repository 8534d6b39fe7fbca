# add_subdirectory works. This build is static, so it also gives a static package to install.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/outside.cmake)

set(checkout ${consumer_build}/thaw-src) # Where FetchContent puts it: see outside.cmake.
copy_library_sources(${checkout})
check_consumer(-D THAW_CHECKOUT=${checkout} -D BUILD_SHARED_LIBS=OFF -D THAW_INSTALL=ON)

install_and_move(${consumer_build} Debug)
file(REMOVE_RECURSE ${consumer_build})
check_consumer(-D thaw_ROOT=${prefix})
file(REMOVE_RECURSE ${scratch})
