if(TARGET test_text)
  target_link_libraries(test_text PRIVATE thaw::text)
endif()
