if(NOT THAW_BUILD_TEXT)
  return()
endif()

find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)

# The reader of data files, which is tested and fuzzed by itself.
file(GLOB table_sources CONFIGURE_DEPENDS table/*.cpp)
add_library(finetune_table STATIC ${table_sources})
thaw_compile_settings(finetune_table)
target_include_directories(finetune_table PUBLIC .)
target_link_libraries(finetune_table PRIVATE nlohmann_json::nlohmann_json utf8proc::utf8proc)

# The other parts that never see libtorch.
file(GLOB report_sources CONFIGURE_DEPENDS report/*.cpp)
add_library(finetune_interface STATIC arguments.cpp format.cpp progress.cpp ${report_sources})
thaw_compile_settings(finetune_interface)
target_link_libraries(finetune_interface
  PUBLIC finetune_table
  PRIVATE CLI11::CLI11 indicators::indicators nlohmann_json::nlohmann_json)
