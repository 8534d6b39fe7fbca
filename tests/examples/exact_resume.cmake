run(0 ${PROGRAM} unbroken)
expect_number("step 400: loss" LESS 0.05)

run(".*[Kk]illed" ${PROGRAM} broken 130)
run(".*[Kk]illed" ${PROGRAM} broken 275)
expect_printed("starting at step 100\n")
run(0 ${PROGRAM} broken)
expect_printed("starting at step 250\n")
expect_same_file(unbroken/final.safetensors broken/final.safetensors)
