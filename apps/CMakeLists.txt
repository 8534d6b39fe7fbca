# It finds thaw's libraries relative to itself, so the prefix can be moved.
function(thaw_install_program program)
  if(THAW_INSTALL)
    file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(${program} PROPERTIES
      INSTALL_RPATH $ORIGIN/${libraries}
      INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${program})
  endif()
endfunction()

if(THAW_BUILD_TEXT)
  find_package(CLI11 REQUIRED)
  find_package(indicators REQUIRED)
  add_subdirectory(common)
  add_subdirectory(finetune)
  add_subdirectory(predict)
endif()
add_subdirectory(resnet)

# The exporter is a Python program, so there is nothing to build.
if(CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/export/thaw_export.py
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/thaw-export SYMBOLIC COPY_ON_ERROR)
endif()
if(THAW_INSTALL)
  install(PROGRAMS export/thaw_export.py TYPE BIN RENAME thaw-export)
endif()
