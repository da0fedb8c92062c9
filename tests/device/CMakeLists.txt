# The tests of a GPU build. nvcc spends half a minute on the headers of each translation unit, and seconds on each
# kernel, so these have few of either.

option(KOHORT_TEST_ALL_ON_DEVICE "Also build the host suite's tests that work in any memory; it takes long" OFF)

add_library(device_test_settings INTERFACE)
target_link_libraries(device_test_settings INTERFACE kohort::kohort Catch2::Catch2)
target_compile_options(device_test_settings INTERFACE -O0)

# A build that stops at PTX is for the emulator, which needs optimised kernels only where it counts their instructions.
get_target_property(kokkos_options Kokkos::kokkoscore INTERFACE_COMPILE_OPTIONS)
set(quickly "")
if(kokkos_options MATCHES "-arch=compute_")
  set(quickly -Ofc=max)
endif()

# device_unit(NAME OPTIONS SOURCE...): one translation unit.
function(device_unit name options)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC device_test_settings)
  target_compile_options(${name} PRIVATE ${options})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
endfunction()

# Both programs have the first of these.
device_unit(device_calls "${quickly}" calls_test.cpp executor_test.cpp reductions_test.cpp ../harness/trial.cpp
  ../harness/device_memory.cpp ../solver/league_test.cpp ../solver/halo_test.cpp ../solver/migrate_test.cpp)
device_unit(device_fused "${quickly}" fused_test.cpp quantized_test.cpp ../harness/spawn_main.cpp)

add_executable(kohort-device-tests)
target_link_libraries(kohort-device-tests PRIVATE device_calls device_fused test_session)
add_custom_target(device-tests DEPENDS kohort-device-tests)
set(tags collectives executor reductions messages failures quantized fused leagues halos migrate)
if(Kokkos_ENABLE_CUDA)
  device_unit(device_runtime "" counts_test.cpp devices_test.cpp kokkos_test.cpp streams_test.cpp)
  target_link_libraries(kohort-device-tests PRIVATE device_runtime)
  list(APPEND tags counts devices kokkos streams)
endif()

list(APPEND environment KOHORT_SHARE_GPU=1)
foreach(tag ${tags})
  kohort_test(device-${tag} device kohort-device-tests "[${tag}]")
endforeach()

# It is only linked, which is all that cuBLASLt's part of a layer gets without a GPU.
if(TARGET kohort-bench-gpu-layers)
  target_compile_options(kohort-bench-gpu-layers PRIVATE ${quickly})
  add_dependencies(device-tests kohort-bench-gpu-layers)
endif()

# A user's own algorithm, topology and link.
foreach(name own_algorithm own_topology own_link)
  if(TARGET ${name})
    add_dependencies(device-tests ${name})
    kohort_test(device-${name} device $<TARGET_FILE_DIR:small_examples>/${name})
  endif()
endforeach()

if(TARGET kohort::mpi)
  device_unit(device_mpi "${quickly}" ../harness/mpi_main.cpp)
  target_link_libraries(device_mpi PUBLIC kohort::mpi)
  add_executable(kohort-device-mpi-tests)
  target_link_libraries(kohort-device-mpi-tests PRIVATE device_mpi device_calls test_session)
  add_dependencies(device-tests kohort-device-mpi-tests)

  # proxy_test(NAME VARIABLE=VALUE...)
  function(proxy_test name)
    list(APPEND environment ${mpi_environment} KOHORT_TEST_WORLD=3 ${ARGN})
    kohort_test(${name} device ${mpiexec} 3 $<TARGET_FILE:kohort-device-mpi-tests> "[proxy]")
  endfunction()
  proxy_test(device-proxy-between-hosts KOHORT_TEST_HOSTS=0,0,1)
  if(TARGET solver)
    add_dependencies(device-tests solver)
    list(APPEND environment ${mpi_environment} KOHORT_EMULATOR_MULTIPROCESSORS=2 KOHORT_HOSTS=0,1)
    kohort_test(device-solver-two-hosts device ${mpiexec} 2 $<TARGET_FILE:solver> 2)
    list(REMOVE_ITEM environment KOHORT_EMULATOR_MULTIPROCESSORS=2 KOHORT_HOSTS=0,1)
  endif()
  if(quickly)
    proxy_test(device-proxy-without-peer-access KOHORT_EMULATOR_DEVICES=3 KOHORT_EMULATOR_PEER_ACCESS=0)
  endif()
endif()

if(KOHORT_TEST_ALL_ON_DEVICE)
  device_unit(device_spawn "${quickly}" ../harness/spawn_main.cpp)
  add_executable(kohort-tests)
  target_link_libraries(kohort-tests PRIVATE device_spawn long_tests_for_any_memory tests_for_any_memory test_trials
    test_session)
  add_dependencies(device-tests kohort-tests)
  # Tests tagged [host-order] count calls from 1, or need requests to overtake each other, which calls queued on one
  # instance cannot.
  foreach(tag collectives algorithms hierarchy property teams reductions reproducibility buffers messages requests
      failures quantized fused)
    kohort_test(${tag} any-memory kohort-tests "[${tag}]~[huge]~[host-order]")
  endforeach()
endif()
