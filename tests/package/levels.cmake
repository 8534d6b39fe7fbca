# A folder of the library includes only from itself and from lower levels, public headers keep heavy
# and private dependencies away from their users, and only compat touches undocumented libtorch.
cmake_minimum_required(VERSION 3.25)

set(levels
  "core kernels"
  "compat"
  "ops hooks random formats analysis"
  "softmax probe freeze weights"
  "fast adapt recompute inspect train"
  "autofreeze exported text parallel")
set(level 0)
foreach(folders IN LISTS levels)
  separate_arguments(folders)
  foreach(folder IN LISTS folders)
    set(level_of_${folder} ${level})
  endforeach()
  math(EXPR level "${level} + 1")
endforeach()
set(private_dependency
  "^(absl|fmt|google|hwy|nlohmann|rapidjson|spdlog)/|^(oniguruma|sentencepiece|utf8proc|xxhash|zlib)")
set(level_of_thaw.h ${level}) # Everything in the target thaw::thaw.

# Sets `part` to the first segment of a path: "text" for text/encoder.h, and for text.h beside it.
function(part_of path)
  string(REGEX MATCH "^[^/]+" part ${path})
  if(NOT DEFINED level_of_${part})
    string(REGEX REPLACE "\\.h$" "" part ${part})
  endif()
  set(part ${part} PARENT_SCOPE)
endfunction()

# Sets `fault` to why `file`, a path from the project's root, may not include `header`.
function(judge file header)
  string(REGEX REPLACE "^(include/thaw|src)/" "" inner ${file})
  part_of(${inner})
  set(own ${part})
  string(REGEX REPLACE "^thaw/" "" inner ${header})
  part_of(${inner})
  set(ours FALSE)
  if(DEFINED level_of_${part} AND header MATCHES "/")
    set(ours TRUE)
  endif()

  set(fault "")
  if(file MATCHES "^(apps|examples)/")
    if(ours AND NOT header MATCHES "^thaw/" AND NOT "${file} ${part}" MATCHES "^apps/.* core$")
      set(fault "it is private")
    endif()
  elseif(NOT DEFINED level_of_${own})
    set(fault "its folder has no level")
  elseif(header STREQUAL "thaw/core/api.h")
    # Only the export macro, which every level needs.
  elseif(ours AND NOT part STREQUAL own AND NOT level_of_${part} LESS level_of_${own})
    set(fault "${part} is not below ${own}")
  elseif(own STREQUAL "thaw.h" AND header MATCHES "^thaw/(text|parallel\\.h)")
    set(fault "it is of another target")
  elseif(own STREQUAL "kernels" AND header MATCHES "^(torch|ATen|c10)/")
    set(fault "kernels know no libtorch")
  elseif(NOT file MATCHES "^include/")
    # What follows is for public headers.
  elseif(header MATCHES "${private_dependency}" OR (ours AND NOT header MATCHES "^thaw/"))
    set(fault "it is private")
  elseif(header STREQUAL "torch/torch.h")
    set(fault "narrower headers compile faster")
  elseif(header MATCHES "^Eigen/|/eigen\\.h$" AND NOT file MATCHES "/analysis/eigen\\.h$")
    set(fault "only analysis/eigen.h brings in Eigen")
  endif()
  set(fault "${fault}" PARENT_SCOPE)
endfunction()

foreach(planted IN ITEMS
    "src/core/a.cpp;thaw/hooks/b.h" "src/probe/a.cpp;freeze/b.h" "src/new/a.cpp;vector"
    "src/kernels/a.cpp;ATen/ATen.h" "src/train/a.cpp;thaw/thaw.h" "include/thaw/thaw.h;thaw/text.h"
    "include/thaw/thaw.h;thaw/analysis/eigen.h" "include/thaw/core/a.h;spdlog/spdlog.h"
    "include/thaw/text/a.h;core/messages.h" "include/thaw/core/a.h;torch/torch.h"
    "src/core/a.cpp;compat/b.h" "apps/a/b.cpp;hooks/router.h" "examples/a/b.cpp;core/files.h")
  judge(${planted})
  if(NOT fault)
    message(SEND_ERROR "This test would miss a fault: ${planted}")
  endif()
endforeach()

string(JOIN "|" undocumented
  "(at|c10|torch)(::[a-z]+)*::(impl|detail|native)::" "at::(_|autocast::)" "(\\.|->)_[a-z]" "[uU]nsafe[A-Z_]"
  "TensorImpl|StorageImpl|DispatchKey|Dispatcher|RecordFunction|VariableVersion|IntrusivePtr"
  "PRIVATE_MEMBER|AnyValue|HooksInterface|autograd::(Node|Engine|get_)"
  "include <(torch/detail|torch/library|c10/core/impl|ATen/(MemoryOverlap|TensorIterator))"
  "include <torch/csrc/autograd/[^ac]")
# TorchScript's modules have no documented interface. Optimizers document a tensor's identity as the
# key of their state, and EmbeddingOptions its _weight.
set(may_touch "/compat/|^src/hooks/script|^src/core/identity\\.h$")
set(may_appear "_ivalue\\(\\)|\\._weight\\(|\"[^\"\n]*\"")

file(GLOB_RECURSE files RELATIVE ${SOURCE} ${SOURCE}/include/*.h)
foreach(folder IN ITEMS src apps examples)
  file(GLOB_RECURSE more RELATIVE ${SOURCE} ${SOURCE}/${folder}/*.h ${SOURCE}/${folder}/*.cpp)
  list(APPEND files ${more})
endforeach()
if(NOT files)
  message(FATAL_ERROR "There are no sources in ${SOURCE}")
endif()
foreach(file IN LISTS files)
  file(READ ${SOURCE}/${file} text)
  string(REGEX REPLACE "${may_appear}" "" text "${text}")
  if(NOT file MATCHES "${may_touch}" AND text MATCHES "${undocumented}")
    message(SEND_ERROR "${file} has ${CMAKE_MATCH_0}: undocumented libtorch belongs in compat")
  endif()

  file(STRINGS ${SOURCE}/${file} lines REGEX "^ *# *include *[<\"]")
  string(REGEX MATCHALL "include *[<\"][^>\"]+" headers "${lines}")
  list(TRANSFORM headers REPLACE "^include *[<\"](\\.\\./)*" "")
  foreach(header IN LISTS headers)
    judge(${file} ${header})
    if(fault)
      message(SEND_ERROR "${file} includes ${header}: ${fault}")
    endif()
  endforeach()
endforeach()
