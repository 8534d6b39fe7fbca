# What thaw-finetune and thaw-predict share.
find_package(ICU REQUIRED COMPONENTS uc i18n)

# The reader of data files, which is tested and fuzzed by itself.
file(GLOB table_sources CONFIGURE_DEPENDS table/*.cpp)
add_library(finetune_table STATIC ${table_sources})
thaw_compile_settings(finetune_table)
# The programs share the library's private rules for files and for messages, in src/core.
target_include_directories(finetune_table PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_include_directories(finetune_table SYSTEM PRIVATE ${THAW_RAPIDJSON_INCLUDE_DIR})
target_link_libraries(finetune_table
  PUBLIC thaw::thaw
  PRIVATE ICU::uc ICU::i18n nlohmann_json::nlohmann_json utf8proc::utf8proc)

add_library(finetune_flags STATIC flags.cpp)
thaw_compile_settings(finetune_flags)
target_link_libraries(finetune_flags PUBLIC finetune_table CLI11::CLI11)

# Without libtorch's include folder, whose fmt is not spdlog's.
add_library(finetune_format STATIC format.cpp)
thaw_compile_settings(finetune_format)
target_link_libraries(finetune_format PRIVATE spdlog::spdlog)

add_library(finetune_model STATIC entities.cpp)
thaw_add_folders(finetune_model model)
thaw_torch_target(finetune_model)
target_link_libraries(finetune_model PUBLIC thaw::text finetune_table nlohmann_json::nlohmann_json)
