# The headers, the libraries and a relocatable CMake package, and an archive of them by CPack.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/thaw)

install(DIRECTORY include/thaw TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(TARGETS thaw thaw_hook_all EXPORT thawTargets)
if(THAW_BUILD_TEXT)
  install(TARGETS thaw_text EXPORT thawTargets)
endif()
if(THAW_BUILD_PARALLEL)
  install(TARGETS thaw_parallel EXPORT thawTargets)
endif()
install(EXPORT thawTargets NAMESPACE thaw:: DESTINATION ${package_dir})

configure_package_config_file(cmake/thawConfig.cmake.in thawConfig.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(thawConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/thawConfig.cmake ${PROJECT_BINARY_DIR}/thawConfigVersion.cmake
  cmake/Libraries.cmake cmake/TextDependencies.cmake cmake/TorchVersion.cmake
  DESTINATION ${package_dir})

# The archive's name gives the libtorch, since it works with no other.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  string(JOIN - CPACK_PACKAGE_FILE_NAME thaw ${PROJECT_VERSION} libtorch ${THAW_TORCH_VERSION}
    ${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_SOURCE_GENERATOR "")
  include(CPack)
endif()
