target_link_libraries(test_adapt PRIVATE thaw::text)
