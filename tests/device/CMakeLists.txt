target_link_libraries(test_device PRIVATE thaw_simulated_device thaw::text)
