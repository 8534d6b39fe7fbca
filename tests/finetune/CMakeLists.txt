target_link_libraries(test_finetune PRIVATE finetune_training)
target_compile_definitions(test_finetune PRIVATE
  FINETUNE_PROGRAM="$<TARGET_FILE:thaw-finetune>"
  FINETUNE_DEMO="${PROJECT_SOURCE_DIR}/apps/finetune/demo"
  THAW_MPIEXEC="$<$<BOOL:${THAW_BUILD_PARALLEL}>:${MPIEXEC_EXECUTABLE}>")
add_dependencies(test_finetune thaw-finetune)

add_library(finetune_faults MODULE faults.cpp)
target_compile_features(finetune_faults PRIVATE cxx_std_20)
target_compile_options(finetune_faults PRIVATE -fno-sanitize=all) # The shell preloads it too.
target_link_options(finetune_faults PRIVATE -fno-sanitize=all)
target_link_libraries(finetune_faults PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(test_finetune PRIVATE FINETUNE_FAULTS="$<TARGET_FILE:finetune_faults>")
add_dependencies(test_finetune finetune_faults)
target_compile_definitions(test_finetune PRIVATE
  SIMULATED_DEVICE="$<TARGET_FILE:thaw_simulated_device>")
