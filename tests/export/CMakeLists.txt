# thaw's side of ./dev check-export.
if(THAW_BUILD_TEXT)
  foreach(name IN ITEMS activations ids logits lora metrics)
    add_executable(export_${name} ${name}.cpp)
    thaw_torch_target(export_${name} thaw_test_pch)
    target_link_libraries(export_${name} PRIVATE
      thaw::text Catch2::Catch2 nlohmann_json::nlohmann_json)
  endforeach()
endif()
