add_subdirectory(finetune)
add_subdirectory(resnet)
