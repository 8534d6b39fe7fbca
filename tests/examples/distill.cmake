run(0 ${PROGRAM})
expect_number("teacher accuracy" GREATER_EQUAL 0.95)
expect_number("student accuracy" GREATER_EQUAL 0.95)
