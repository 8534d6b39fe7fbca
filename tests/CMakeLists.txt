find_package(Catch2 3 REQUIRED)

# Tests spend their time inside libtorch and thaw, so optimising them only slows the build.
add_compile_options(-O0)
thaw_add_precompiled_header(thaw_test_pch ${CMAKE_CURRENT_SOURCE_DIR}/support/frameworks.h)
target_link_libraries(thaw_test_pch PRIVATE Catch2::Catch2 nlohmann_json::nlohmann_json)
add_custom_target(precompiled_headers DEPENDS thaw_pch thaw_test_pch)
if(THAW_BUILD_TEXT)
  add_dependencies(precompiled_headers thaw_model_proto) # The linter reads its generated header.
endif()

add_library(thaw_test_support STATIC)
thaw_torch_target(thaw_test_support thaw_test_pch)
thaw_add_folders(thaw_test_support support)
target_include_directories(thaw_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(thaw_test_support PRIVATE
  THAW_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(thaw_test_support PUBLIC
  thaw::thaw Catch2::Catch2WithMain nlohmann_json::nlohmann_json)

# thaw_add_suite(FOLDER): builds FOLDER/*_test.cpp into test_FOLDER. Cases that need something
# which a machine may lack carry a tag and become CTest entries of their own, so that CTest can
# report them as skipped. Those for a GPU also run on the simulated device.
function(thaw_add_suite suite)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*_test.cpp)
  add_executable(test_${suite} ${sources})
  thaw_torch_target(test_${suite} thaw_test_pch)
  target_link_libraries(test_${suite} PRIVATE thaw_test_support)

  set(untagged "")
  foreach(tag IN ITEMS hub data cuda exports hosts)
    foreach(source IN LISTS sources)
      file(STRINGS ${source} uses REGEX "\\[${tag}\\]")
      if(uses)
        add_test(NAME ${suite}.${tag} COMMAND test_${suite} "[${tag}]${untagged}")
        set_tests_properties(${suite}.${tag} PROPERTIES SKIP_RETURN_CODE 4)
        if(tag STREQUAL cuda)
          add_test(NAME ${suite}.simulated COMMAND test_${suite} "[cuda]${untagged}")
          set_tests_properties(${suite}.simulated PROPERTIES
            ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:thaw_simulated_device>)
          add_dependencies(test_${suite} thaw_simulated_device)
        endif()
        string(APPEND untagged "~[${tag}]")
        break()
      endif()
    endforeach()
  endforeach()
  add_test(NAME ${suite} COMMAND test_${suite} ${untagged})
endfunction()

# A folder with *_test.cpp files is a suite. Its CMakeLists.txt, if it has one, adds what it needs.
file(GLOB folders LIST_DIRECTORIES ON CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
if(NOT THAW_BUILD_PARALLEL)
  list(REMOVE_ITEM folders parallel)
endif()
foreach(folder IN LISTS folders)
  file(GLOB cases CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  file(GLOB extras CONFIGURE_DEPENDS ${folder}/CMakeLists.txt)
  if(cases)
    thaw_add_suite(${folder})
  endif()
  if(extras)
    add_subdirectory(${folder})
  endif()
endforeach()
