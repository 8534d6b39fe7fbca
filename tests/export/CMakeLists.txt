# thaw's side of ./dev check-export.
if(THAW_BUILD_TEXT)
  add_executable(export_logits logits.cpp)
  thaw_torch_target(export_logits thaw_test_pch)
  target_link_libraries(export_logits PRIVATE
    thaw::text Catch2::Catch2 nlohmann_json::nlohmann_json)
endif()
