thaw_add_precompiled_header(thaw_pch <filesystem> <fstream> <span> <torch/nn.h> <torch/optim.h>
  <torch/autograd.h> <torch/csrc/jit/api/module.h> <nlohmann/json.hpp>)
target_link_libraries(thaw_pch PRIVATE nlohmann_json::nlohmann_json)

# The parts that never see libtorch: the SIMD loops, and the logger, whose spdlog needs its own
# fmt rather than the one that libtorch ships.
add_library(thaw_torchless OBJECT)
thaw_compile_settings(thaw_torchless)
thaw_add_folders(thaw_torchless core/logging kernels)
set_target_properties(thaw_torchless PROPERTIES UNITY_BUILD OFF)
# Unoptimised, the kernels would make a debug build many times slower than plain libtorch.
target_compile_options(thaw_torchless PRIVATE $<$<CONFIG:Debug>:-O2>)
target_include_directories(thaw_torchless PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(thaw_torchless PRIVATE spdlog::spdlog hwy::hwy)

thaw_add_library(thaw thaw)
thaw_add_folders(thaw core compat ops hooks random formats analysis softmax probe freeze weights
  fast adapt recompute inspect train autofreeze exported parallel)
get_target_property(sources thaw SOURCES)
list(FILTER sources EXCLUDE REGEX "/core/logging/|/parallel/mpi/")
set_target_properties(thaw PROPERTIES SOURCES "${sources};$<TARGET_OBJECTS:thaw_torchless>")
target_include_directories(thaw SYSTEM PRIVATE
  ${THAW_RAPIDJSON_INCLUDE_DIR} ${THAW_XXHASH_INCLUDE_DIR})
# The libtorch in PyPI's wheels exports std::filesystem functions of its own, which crash. Naming
# libstdc++ ahead of it makes a program take the real ones.
target_link_libraries(thaw
  PUBLIC $<$<PLATFORM_ID:Linux>:stdc++> torch Eigen3::Eigen
  PRIVATE spdlog::spdlog hwy::hwy Threads::Threads ZLIB::ZLIB oniguruma::onig
    ${CMAKE_DL_LIBS})

if(THAW_BUILD_TEXT)
  # Apart from libtorch too, which may ship the headers of another Protobuf.
  set(proto ${CMAKE_CURRENT_SOURCE_DIR}/text/tokenizer/model.proto)
  add_custom_command(OUTPUT model.pb.cc model.pb.h DEPENDS ${proto} VERBATIM
    COMMAND ${THAW_PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR}/text/tokenizer --cpp_out=. ${proto})
  set_source_files_properties(model.pb.cc PROPERTIES COMPILE_OPTIONS -w)
  add_library(thaw_model_proto OBJECT model.pb.cc text/tokenizer/model_proto.cpp)
  thaw_compile_settings(thaw_model_proto)
  target_include_directories(thaw_model_proto PRIVATE .)
  target_include_directories(thaw_model_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  set(protobuf protobuf::libprotobuf-lite absl::strings $<TARGET_NAME_IF_EXISTS:absl::check>)
  target_link_libraries(thaw_model_proto PUBLIC ${protobuf})

  thaw_add_library(thaw_text text)
  thaw_add_folders(thaw_text text)
  get_target_property(sources thaw_text SOURCES)
  list(FILTER sources EXCLUDE REGEX "/model_proto.cpp$")
  set_property(TARGET thaw_text PROPERTY SOURCES ${sources} $<TARGET_OBJECTS:thaw_model_proto>)
  target_link_libraries(thaw_text
    PUBLIC thaw PRIVATE oniguruma::onig sentencepiece utf8proc::utf8proc ${protobuf})
endif()

if(THAW_BUILD_PARALLEL)
  thaw_add_library(thaw_parallel parallel)
  thaw_add_folders(thaw_parallel parallel/mpi)
  target_link_libraries(thaw_parallel PUBLIC thaw PRIVATE MPI::MPI_CXX)
endif()

# A forced include, so that no file can miss it by the order of its own. It must come before a
# precompiled header, which may hold the model: in Clang, -Wp puts it there in both passes.
add_library(thaw_hook_all INTERFACE)
add_library(thaw::hook_all ALIAS thaw_hook_all)
set_target_properties(thaw_hook_all PROPERTIES EXPORT_NAME hook_all)
target_link_libraries(thaw_hook_all INTERFACE thaw)
target_compile_options(thaw_hook_all INTERFACE
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:SHELL:-include thaw/hooks/all.h>"
  "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wp$<COMMA>-include$<COMMA>thaw/hooks/all.h>")
target_link_options(thaw_hook_all INTERFACE LINKER:--wrap=__dynamic_cast) # See compat/bare_casts.h.
