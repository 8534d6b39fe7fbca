run(0 ${PROGRAM})
expect_number("step 0: loss" GREATER 9.9) # The logarithm of 20,000.
expect_number("accuracy" GREATER 0.95)
expect_number("libtorch's loss differs by" LESS 1e-4)
