# The README's first C++ block is a whole program: build it and run it.
set(readme ${PROJECT_SOURCE_DIR}/README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme})
file(READ ${readme} text)
if(NOT text MATCHES "```cpp\n([^`]*)```")
  message(FATAL_ERROR "README.md has no C++ example")
endif()
set(program "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT example.cpp CONTENT "@program@" @ONLY)

add_executable(readme_example ${CMAKE_CURRENT_BINARY_DIR}/example.cpp)
thaw_compile_settings(readme_example) # No precompiled header: the includes must be enough.
target_link_libraries(readme_example PRIVATE thaw::thaw)
add_test(NAME readme COMMAND readme_example)
