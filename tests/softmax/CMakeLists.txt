if(TARGET thaw-distill)
  add_test(NAME softmax.distill_example COMMAND thaw-distill)
  set_tests_properties(softmax.distill_example PROPERTIES
    PASS_REGULAR_EXPRESSION "student accuracy (0\\.9[5-9]|1\\.)")
endif()
