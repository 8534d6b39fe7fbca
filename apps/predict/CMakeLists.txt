find_package(ICU REQUIRED COMPONENTS uc)

# The parts that never see libtorch.
add_library(predict_interface STATIC arguments.cpp output.cpp words.cpp)
thaw_compile_settings(predict_interface)
target_include_directories(predict_interface PUBLIC .)
target_link_libraries(predict_interface
  PUBLIC finetune_table nlohmann_json::nlohmann_json
  PRIVATE finetune_flags finetune_format ICU::uc indicators::indicators)

add_executable(thaw-predict batches.cpp generator.cpp labeller.cpp main.cpp tagger.cpp)
thaw_torch_target(thaw-predict)
target_link_libraries(thaw-predict PRIVATE finetune_model predict_interface)
thaw_install_program(thaw-predict)
