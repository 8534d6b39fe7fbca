target_link_libraries(test_parallel PRIVATE thaw::parallel)
target_compile_definitions(test_parallel PRIVATE
  THAW_TWO_HOSTS="${CMAKE_CURRENT_SOURCE_DIR}/two_hosts.sh"
  THAW_MPIEXEC="${MPIEXEC_EXECUTABLE}" THAW_TEST_PROGRAM="$<TARGET_FILE:test_parallel>")
