# For CMake scripts that run a program in `folder` and check what it did.

# run(STATUS COMMAND...): the command ends with a status that matches. Sets `printed` to its output
# on both streams.
function(run expected)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${folder} TIMEOUT 600
    RESULT_VARIABLE status OUTPUT_VARIABLE printed ERROR_VARIABLE printed)
  list(JOIN ARGN " " command)
  message(NOTICE "$ ${command}\n${printed}")
  if(NOT status MATCHES "^(${expected})$")
    message(FATAL_ERROR "Expected the status ${expected}, but it was: ${status}")
  endif()
  set(printed "${printed}" PARENT_SCOPE)
endfunction()

# expect_printed(PATTERN)
function(expect_printed pattern)
  if(NOT printed MATCHES "${pattern}")
    message(FATAL_ERROR "Expected output that matches \"${pattern}\"")
  endif()
  set(expected_something TRUE PARENT_SCOPE)
endfunction()

# expect_number(PATTERN COMPARISON LIMIT): of the number that is printed after the pattern.
function(expect_number pattern comparison limit)
  string(REGEX MATCH "${pattern} +(-?[0-9][0-9.e+-]*)" found "${printed}")
  if(NOT found OR NOT CMAKE_MATCH_1 ${comparison} limit)
    message(FATAL_ERROR "Expected \"${pattern}\" ${comparison} ${limit}, but found \"${found}\"")
  endif()
  set(expected_something TRUE PARENT_SCOPE)
endfunction()

# expect_same_file(A B)
function(expect_same_file a b)
  file(SHA256 ${folder}/${a} first)
  file(SHA256 ${folder}/${b} second)
  if(NOT first STREQUAL second)
    message(FATAL_ERROR "${a} and ${b} differ")
  endif()
  set(expected_something TRUE PARENT_SCOPE)
endfunction()
