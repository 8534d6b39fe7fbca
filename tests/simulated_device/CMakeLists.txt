add_library(thaw_simulated_device SHARED operators.cpp runtime.cpp)
thaw_compile_settings(thaw_simulated_device)
target_include_directories(thaw_simulated_device PUBLIC .)
target_compile_options(thaw_simulated_device PRIVATE -O1 -fno-sanitize=all) # Shells preload it too.
target_link_options(thaw_simulated_device PRIVATE -fno-sanitize=all)
target_link_libraries(thaw_simulated_device PUBLIC torch)
