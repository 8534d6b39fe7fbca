# A project that knows thaw only through thaw::hook_all. hook_all.cmake builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(plain_project LANGUAGES CXX)
find_package(thaw REQUIRED)

# All of it is hookable, through a precompiled header that has the model.
add_library(main OBJECT main.cpp)
target_link_libraries(main PUBLIC thaw::hook_all)
add_executable(whole factory.cpp)
target_link_libraries(whole PRIVATE main)
target_precompile_headers(whole PRIVATE net.h)
target_compile_options(whole PRIVATE -Werror=invalid-pch)

# The model is made by code without it: in the same program, and in a library that hides its symbols.
add_library(plain OBJECT factory.cpp)
target_link_libraries(plain PUBLIC thaw::thaw)
set_target_properties(plain PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
add_library(plain_shared SHARED)
target_link_libraries(plain_shared PRIVATE plain)
target_link_options(plain_shared PRIVATE -s)
add_executable(mixed)
target_link_libraries(mixed PRIVATE plain main)
add_executable(mixed_shared)
target_link_libraries(mixed_shared PRIVATE main plain_shared)
