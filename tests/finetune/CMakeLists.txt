target_link_libraries(test_finetune PRIVATE finetune_training)
target_compile_definitions(test_finetune PRIVATE
  FINETUNE_PROGRAM="$<TARGET_FILE:thaw-finetune>"
  FINETUNE_DEMO="${PROJECT_SOURCE_DIR}/examples/finetune/demo"
  THAW_MPIEXEC="$<$<BOOL:${THAW_BUILD_PARALLEL}>:${MPIEXEC_EXECUTABLE}>")
add_dependencies(test_finetune thaw-finetune)
