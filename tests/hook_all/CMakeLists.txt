target_link_libraries(test_hook_all PRIVATE thaw::hook_all)
target_compile_definitions(test_hook_all PRIVATE [[THAW_HOOK_ALL_EXCEPT="Other Sealed"]])
