run(0 ${PROGRAM})
expect_number("last loss" LESS 1) # It starts above the variance of the input.
expect_number("the padded form's differs by" LESS 1e-3)
