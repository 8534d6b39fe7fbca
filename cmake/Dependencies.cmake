# Finds what the libraries need. Nothing is downloaded.

if(NOT TARGET torch)
  find_package(Torch REQUIRED)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/TorchVersion.cmake)
thaw_torch_version(THAW_TORCH_VERSION)
if(THAW_TORCH_VERSION AND THAW_TORCH_VERSION VERSION_LESS 2.8)
  message(FATAL_ERROR "thaw needs libtorch 2.8 or newer, but found ${THAW_TORCH_VERSION} in "
    "${Torch_DIR}. Set Torch_DIR to the share/cmake/Torch folder of a newer one.")
endif()

find_package(Eigen3 3.4...5 QUIET NO_MODULE)
if(NOT TARGET Eigen3::Eigen) # Eigen 3.4 refuses a range that spans major versions.
  find_package(Eigen3 3.4 REQUIRED NO_MODULE)
endif()
find_package(spdlog REQUIRED)
find_package(hwy 1.2 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(THAW_XXHASH_INCLUDE_DIR xxhash.h REQUIRED) # Used header-only.
include(${CMAKE_CURRENT_LIST_DIR}/Libraries.cmake)
if(thaw_missing)
  message(FATAL_ERROR "thaw needs Oniguruma. Install it, or add its prefix to CMAKE_PREFIX_PATH.")
endif()
find_path(THAW_RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

# thaw::parallel is built wherever there is an MPI, unless the option says otherwise.
if(THAW_BUILD_PARALLEL OR NOT DEFINED THAW_BUILD_PARALLEL)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
option(THAW_BUILD_PARALLEL "Build thaw::parallel (needs MPI)" ${MPI_CXX_FOUND})
if(THAW_BUILD_PARALLEL)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()

if(THAW_BUILD_TEXT)
  include(${CMAKE_CURRENT_LIST_DIR}/TextDependencies.cmake)
  if(thaw_missing)
    message(FATAL_ERROR "thaw::text needs ${thaw_missing}, which CMake did not find. Add the "
      "folder to CMAKE_PREFIX_PATH, or leave thaw::text out with -DTHAW_BUILD_TEXT=OFF.")
  endif()
  find_program(THAW_PROTOC protoc REQUIRED)
endif()
