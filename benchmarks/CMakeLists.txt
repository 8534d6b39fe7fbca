# NAME.cpp becomes bench_NAME. What they share is header-only, in support/.
find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  thaw_torch_target(bench_${name})
  target_link_libraries(bench_${name} PRIVATE
    thaw::text benchmark::benchmark nlohmann_json::nlohmann_json)
endforeach()
