# The parts that never see libtorch.
file(GLOB report_sources CONFIGURE_DEPENDS report/*.cpp)
add_library(finetune_interface STATIC
  arguments.cpp interrupt.cpp progress.cpp run_record.cpp ${report_sources})
thaw_compile_settings(finetune_interface)
target_include_directories(finetune_interface PUBLIC .)
target_link_libraries(finetune_interface
  PUBLIC finetune_table finetune_format
  PRIVATE finetune_flags indicators::indicators nlohmann_json::nlohmann_json)

add_library(finetune_training STATIC
  adapter.cpp auto_schedule.cpp
  best_epoch.cpp calibration.cpp curves.cpp data.cpp evaluation.cpp export.cpp
  measure.cpp meter.cpp ranks.cpp recipe.cpp replace_folder.cpp resume.cpp run_folder.cpp saver.cpp)
thaw_add_folders(finetune_training tasks)
thaw_torch_target(finetune_training)
target_link_libraries(finetune_training
  PUBLIC finetune_model finetune_interface
  PRIVATE nlohmann_json::nlohmann_json)
if(THAW_BUILD_PARALLEL)
  target_compile_definitions(finetune_training PRIVATE FINETUNE_HAS_MPI)
  target_link_libraries(finetune_training PRIVATE thaw::parallel)
endif()

add_executable(thaw-finetune main.cpp)
thaw_torch_target(thaw-finetune)
target_link_libraries(thaw-finetune PRIVATE finetune_training)
thaw_install_program(thaw-finetune)
