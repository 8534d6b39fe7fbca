find_package(CLI11 QUIET)
find_package(PNG QUIET)
find_package(ZLIB QUIET)
find_package(libjpeg-turbo QUIET)
find_path(THAW_EXIF_INCLUDE_DIR libexif/exif-data.h)
find_library(THAW_EXIF_LIBRARY exif)
if(NOT (CLI11_FOUND AND PNG_FOUND AND ZLIB_FOUND AND TARGET libjpeg-turbo::turbojpeg AND
        THAW_EXIF_INCLUDE_DIR AND THAW_EXIF_LIBRARY))
  message(STATUS "Leaving out thaw-resnet: it needs CLI11, libpng, zlib, libjpeg-turbo and libexif")
  return()
endif()

# The parts that the tests use too.
add_library(resnet_parts STATIC fashion_mnist.cpp grad_cam.cpp image.cpp)
thaw_torch_target(resnet_parts)
target_include_directories(resnet_parts PUBLIC .)
target_include_directories(resnet_parts SYSTEM PRIVATE ${THAW_EXIF_INCLUDE_DIR})
target_link_libraries(resnet_parts
  PUBLIC thaw::thaw ZLIB::ZLIB
  PRIVATE PNG::PNG libjpeg-turbo::jpeg libjpeg-turbo::turbojpeg ${THAW_EXIF_LIBRARY})

add_executable(thaw-resnet explain.cpp finetune.cpp main.cpp)
thaw_torch_target(thaw-resnet)
target_link_libraries(thaw-resnet PRIVATE resnet_parts CLI11::CLI11)
# It includes no libtorch, and optimising CLI11 only slows the build.
set_source_files_properties(main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0)
