# A project of its own that uses thaw in any of three ways. Copy it and keep the branch you need.
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH="LIBTORCH;THAW_PREFIX"
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=LIBTORCH -DTHAW_GIT_URL=URL -DTHAW_GIT_TAG=COMMIT
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=LIBTORCH -DTHAW_CHECKOUT=FOLDER
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(THAW_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(thaw GIT_REPOSITORY ${THAW_GIT_URL} GIT_TAG ${THAW_GIT_TAG})
  FetchContent_MakeAvailable(thaw)
elseif(THAW_CHECKOUT)
  add_subdirectory(${THAW_CHECKOUT} thaw-build)
else()
  find_package(thaw 0.1 REQUIRED OPTIONAL_COMPONENTS text)
endif()

# thaw's targets bring libtorch and C++20 with them.
add_executable(train train.cpp)
target_link_libraries(train PRIVATE thaw::thaw)

if(TARGET thaw::text)
  add_executable(encode encode.cpp)
  target_link_libraries(encode PRIVATE thaw::text)
endif()
