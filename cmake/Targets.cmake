# How thaw's own targets are compiled. None of these settings reaches a consumer.

# thaw_compile_settings(TARGET)
function(thaw_compile_settings target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # -fPIC for programs too, so that they can share the libraries' precompiled header.
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE OFF
    UNITY_BUILD_MODE GROUP)
  # A designated initialiser that leaves fields at their defaults is how options are given.
  target_compile_options(${target} PRIVATE
    -fPIC -Wall -Wextra -Wno-missing-field-initializers
    $<$<BOOL:${THAW_WARNINGS_AS_ERRORS}>:-Werror>
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU) # False alarms from inlined library code and unity builds.
    target_compile_options(${target} PRIVATE -Wno-maybe-uninitialized -Wno-stringop-overflow
      -Wno-restrict -Wno-dangling-reference -Wno-subobject-linkage)
  endif()
endfunction()

# thaw_add_precompiled_header(NAME HEADER...): a target whose header others reuse.
function(thaw_add_precompiled_header name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  thaw_compile_settings(${name})
  target_link_libraries(${name} PRIVATE torch)
  target_precompile_headers(${name} PRIVATE ${ARGN})
endfunction()

# thaw_torch_target(TARGET [PRECOMPILED_HEADER]): the settings of a target that includes libtorch.
function(thaw_torch_target target)
  thaw_compile_settings(${target})
  set(header ${ARGN} thaw_pch)
  list(GET header 0 header)
  if(THAW_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${header})
  endif()
endfunction()

# thaw_add_folders(TARGET FOLDER...): adds every source in them. A folder is one unity group.
function(thaw_add_folders target)
  foreach(folder IN LISTS ARGN)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# thaw_add_library(TARGET EXPORTED_NAME): a public library, known outside as thaw::EXPORTED_NAME.
function(thaw_add_library target name)
  if(THAW_SHARED)
    add_library(${target} SHARED)
  else()
    add_library(${target} STATIC)
  endif()
  add_library(thaw::${name} ALIAS ${target})
  thaw_torch_target(${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name}
    DEFINE_SYMBOL ""
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    INSTALL_RPATH $ORIGIN
    INSTALL_RPATH_USE_LINK_PATH ON)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
endfunction()
