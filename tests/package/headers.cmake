# Each public header compiles by itself. Nearly all of the time would go to the same few headers of
# libtorch, so each is given one of those precompiled, but only one that it includes anyway.
set(include_dir ${PROJECT_SOURCE_DIR}/include)
set(heavy_headers torch/nn/module.h ATen/core/Tensor.h) # The heaviest first.

# Sets `reached` to the header and to all that it includes, followed through thaw's own headers. Only
# the includes before any conditional count.
function(thaw_reached_from header)
  set(reached "")
  set(waiting ${header})
  while(waiting)
    list(POP_FRONT waiting next)
    if(NOT next IN_LIST reached AND EXISTS ${include_dir}/${next})
      file(STRINGS ${include_dir}/${next} lines REGEX "^#(include|if)")
      string(REGEX REPLACE "#if.*" "" lines "${lines}")
      list(TRANSFORM lines REPLACE "^#include <([^>]*)>.*" "\\1")
      list(APPEND waiting ${lines})
    endif()
    list(APPEND reached ${next})
  endwhile()
  set(reached ${reached} PARENT_SCOPE)
endfunction()

add_custom_target(thaw_headers)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${include_dir} ${include_dir}/*.h)
foreach(header IN LISTS headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${include_dir}/${header})
  thaw_reached_from(${header})
  set(precompiled "")
  foreach(heavy IN LISTS heavy_headers)
    if(THAW_PRECOMPILE_HEADERS AND heavy IN_LIST reached)
      set(precompiled ${heavy})
      break()
    endif()
  endforeach()

  string(MAKE_C_IDENTIFIER "thaw_headers_${precompiled}" group)
  if(NOT TARGET ${group})
    add_library(${group} OBJECT EXCLUDE_FROM_ALL)
    thaw_compile_settings(${group})
    set_target_properties(${group} PROPERTIES UNITY_BUILD OFF)
    target_link_libraries(${group} PRIVATE thaw::thaw)
    if(precompiled)
      target_precompile_headers(${group} PRIVATE <${precompiled}>)
    endif()
    add_dependencies(thaw_headers ${group})
  endif()
  file(CONFIGURE OUTPUT headers/${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(${group} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/headers/${header}.cpp)
endforeach()

add_test(NAME package.headers
  COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target thaw_headers --config $<CONFIG>)
set_tests_properties(package.headers PROPERTIES RESOURCE_LOCK package)
