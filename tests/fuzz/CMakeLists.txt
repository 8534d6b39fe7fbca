# The fuzz targets run in two programs: test_fuzz, a quick seeded run in the ordinary suite, and
# fuzz_parsers, which has libFuzzer and is built only by ./dev fuzz.
if(NOT TARGET finetune_table)
  set_target_properties(test_fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

add_library(fuzz_targets STATIC
  exported.cpp schedule.cpp table.cpp targets.cpp tokenizer.cpp weights.cpp)
thaw_torch_target(fuzz_targets thaw_test_pch)
target_include_directories(fuzz_targets PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(fuzz_targets PRIVATE
  THAW_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(fuzz_targets PUBLIC thaw::text finetune_table nlohmann_json::nlohmann_json)
target_link_libraries(test_fuzz PRIVATE fuzz_targets)

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  return()
endif()

find_package(ICU REQUIRED COMPONENTS uc i18n)

# Only the parsers are compiled again, with the sanitizers. They come first in the program, so they
# take the place of the ordinary build's, which supplies the rest.
add_library(fuzz_instrumented OBJECT EXCLUDE_FROM_ALL)
thaw_compile_settings(fuzz_instrumented)
set_target_properties(fuzz_instrumented PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(fuzz_instrumented PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
  -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
target_include_directories(fuzz_instrumented SYSTEM PRIVATE ${THAW_RAPIDJSON_INCLUDE_DIR})
target_link_libraries(fuzz_instrumented PUBLIC fuzz_targets thaw_model_proto sentencepiece
  oniguruma::onig utf8proc::utf8proc ZLIB::ZLIB ICU::uc ICU::i18n)

# instrument(GROUP PATTERN...): compiles these sources as one unit.
function(instrument group)
  foreach(pattern IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
    target_sources(fuzz_instrumented PRIVATE ${sources})
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

instrument(core src/core/json.cpp src/core/files.cpp src/core/messages.cpp src/core/selector.cpp
  src/core/identity.cpp src/core/layer_kind.cpp src/compat/tensor*.cpp src/compat/trainable.cpp)
instrument(formats src/formats/entries.cpp src/formats/folder.cpp src/formats/identify.cpp
  src/formats/pickle.cpp src/formats/safetensors_reader.cpp
  src/formats/source.cpp src/formats/sparse.cpp src/formats/torch_*.cpp src/formats/zip.cpp
  src/formats/export_archive.cpp)
instrument(exported src/exported/*.cpp)
instrument(schedule src/freeze/model_paths.cpp src/freeze/pla*.cpp src/freeze/schedule*.cpp)
instrument(tokenizer src/text/tokenizer/*.cpp src/text/tokenizer/*/*.cpp)
instrument(table apps/common/table/*.cpp)

add_executable(fuzz_parsers EXCLUDE_FROM_ALL entry.cpp
  $<FILTER:$<TARGET_OBJECTS:thaw_model_proto>,INCLUDE,model.pb.cc>)
thaw_compile_settings(fuzz_parsers)
target_link_libraries(fuzz_parsers PRIVATE fuzz_instrumented)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer,address,undefined)
