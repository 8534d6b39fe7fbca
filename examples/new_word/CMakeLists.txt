if(NOT THAW_BUILD_TEXT)
  return()
endif()

add_executable(new_word main.cpp)
thaw_torch_target(new_word)
target_link_libraries(new_word PRIVATE thaw::text)
