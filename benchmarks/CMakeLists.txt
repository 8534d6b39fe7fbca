# NAME.cpp becomes bench_NAME. What they share is header-only, in support/.
find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT THAW_BUILD_PARALLEL)
  list(FILTER sources EXCLUDE REGEX "/parallel\\.cpp$")
endif()
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  thaw_torch_target(bench_${name})
  target_link_libraries(bench_${name} PRIVATE
    thaw::text benchmark::benchmark nlohmann_json::nlohmann_json)
endforeach()

if(THAW_BUILD_PARALLEL)
  target_link_libraries(bench_parallel PRIVATE thaw::parallel)
  target_compile_definitions(bench_parallel PRIVATE THAW_MPIEXEC="${MPIEXEC_EXECUTABLE}")
endif()
