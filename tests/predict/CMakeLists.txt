target_link_libraries(test_predict PRIVATE predict_interface thaw::text)
target_compile_definitions(test_predict PRIVATE
  PREDICT_PROGRAM="$<TARGET_FILE:thaw-predict>"
  FINETUNE_PROGRAM="$<TARGET_FILE:thaw-finetune>")
add_dependencies(test_predict thaw-predict thaw-finetune)
