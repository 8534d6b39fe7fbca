add_executable(thaw-distill main.cpp)
thaw_torch_target(thaw-distill)
target_link_libraries(thaw-distill PRIVATE thaw::thaw)
