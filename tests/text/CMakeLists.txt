if(TARGET test_text)
  target_link_libraries(test_text PRIVATE thaw::text)
endif()

# The example fails unless the word ends up nearest to its meaning.
if(TARGET new_word)
  add_test(NAME new_word COMMAND new_word
    ${PROJECT_SOURCE_DIR}/tests/fixtures/models/tiny-bert ${CMAKE_CURRENT_BINARY_DIR}/new_word)
endif()
