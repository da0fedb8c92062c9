# emulator_test(NAME ARCHITECTURE): a test for each CASE in NAME.cu. Comments just above a case add to it:
#   // with: VARIABLE=VALUE...   its environment
#   // prints: PATTERN           what its output must match
#   // stops: PATTERN            the emulator must stop it with this message, after it has printed "so far so good"
function(emulator_test name architecture)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/${name})
  # The program links to the emulator, since a toolkit from PyPI has no libcudart.so.
  add_custom_command(OUTPUT ${program} DEPENDS ${source} harness.cuh ../counts.hpp
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -arch=${architecture} -fmad=false -Xcompiler=-Wall,-Wextra,-Wshadow
      -c ${source} -o ${program}.o
    COMMAND ${CMAKE_CXX_COMPILER} ${program}.o $<TARGET_FILE:emulator> -o ${program})
  add_custom_target(emulator_${name}_test ALL DEPENDS ${program})
  add_dependencies(emulator_${name}_test emulator)

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(REGEX MATCHALL "(\n// (with|prints|stops): [^\n]*)*\nCASE\\([a-z_]+" cases "${text}")
  foreach(case IN LISTS cases)
    foreach(key with prints stops)
      string(REGEX MATCH "// ${key}: ([^\n]*)" found "${case}")
      set(${key} "${CMAKE_MATCH_1}")
    endforeach()
    string(REGEX MATCH "[a-z_]+$" case "${case}")
    separate_arguments(with)
    # CTest ignores the exit status when it matches output, so the status is made part of the output.
    add_test(NAME emulator.${case} COMMAND sh -c "\"$0\" ${case} 2>&1; echo status $?" ${program})
    set(pattern "${prints}.*status 0\n$")
    if(stops)
      set(pattern "so far so good\nemulator: ${stops}.*status 99\n$")
    endif()
    set_tests_properties(emulator.${case} PROPERTIES TIMEOUT 60 PASS_REGULAR_EXPRESSION "${pattern}"
      ENVIRONMENT "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib;CUDA_VISIBLE_DEVICES=0,1;${with}")
  endforeach()
endfunction()

emulator_test(faults compute_90)
emulator_test(instructions compute_90)
emulator_test(runtime sm_90)
