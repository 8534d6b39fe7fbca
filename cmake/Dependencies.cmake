# Finds what the libraries need. Nothing is downloaded.

if(NOT TARGET torch)
  find_package(Torch REQUIRED)
endif()
find_package(Eigen3 3.4...5 QUIET NO_MODULE)
if(NOT TARGET Eigen3::Eigen) # Eigen 3.4 refuses a range that spans major versions.
  find_package(Eigen3 3.4 REQUIRED NO_MODULE)
endif()
find_package(spdlog REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)
find_path(THAW_XXHASH_INCLUDE_DIR xxhash.h REQUIRED) # Used header-only.

if(THAW_BUILD_TEXT)
  find_package(sentencepiece REQUIRED)
  find_package(utf8proc REQUIRED)
endif()
