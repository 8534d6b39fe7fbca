# The suite of apps/resnet, which a build may leave out.
if(TARGET thaw-resnet)
  target_link_libraries(test_resnet PRIVATE resnet_parts)
else()
  set_target_properties(test_resnet PROPERTIES EXCLUDE_FROM_ALL ON)
  cmake_language(DEFER DIRECTORY ..
    CALL set_tests_properties resnet resnet.hub PROPERTIES DISABLED ON)
endif()
