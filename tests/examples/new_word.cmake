# The status is 0 only if the word has moved towards its meaning, and is now nearest to it.
run(0 ${PROGRAM} ${CMAKE_CURRENT_LIST_DIR}/../fixtures/models/tiny-bert murble)
expect_printed("now means \"red fox\"\\. Saved as \"murble/learned_embeds\\.safetensors\"")
