target_link_libraries(test_hook_all PRIVATE thaw::hook_all)
