find_package(Catch2 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

add_library(test_settings INTERFACE)
target_link_libraries(test_settings INTERFACE kohort::blas Catch2::Catch2 nlohmann_json::nlohmann_json)
set(KOHORT_TEST_OPTIMIZATION -O1 CACHE STRING "The optimisation flag for the engine, the checker and the trials of the tests")

# The suite is mostly templates that run once, and optimising them would double its build. So only the files whose
# code runs for long are OPTIMIZED. Those must come first in a link, which keeps a function's first copy.
function(test_objects name)
  cmake_parse_arguments(test OPTIMIZED "" "" ${ARGN})
  add_library(${name} OBJECT ${test_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC test_settings)
  set(level -O0)
  if(test_OPTIMIZED)
    set(level ${KOHORT_TEST_OPTIMIZATION})
  endif()
  target_compile_options(${name} PRIVATE ${level})
  if(Kokkos_ENABLE_CUDA OR Kokkos_ENABLE_HIP)
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
  endif()
  # One precompiled header for each level.
  get_property(first DIRECTORY PROPERTY first_at${level})
  if(first)
    target_precompile_headers(${name} REUSE_FROM ${first})
  else()
    target_precompile_headers(${name} PRIVATE harness/ranks.hpp)
    set_property(DIRECTORY PROPERTY first_at${level} ${name})
  endif()
endfunction()

add_library(test_session OBJECT harness/session.cpp harness/expect.cpp)
target_link_libraries(test_session PRIVATE Catch2::Catch2 fmt::fmt)
target_include_directories(test_session PRIVATE ../include)
target_compile_features(test_session PRIVATE cxx_std_20)
target_compile_options(test_session PRIVATE -O0 -fno-sanitize=all)

test_objects(test_trials OPTIMIZED harness/device_memory.cpp harness/trial.cpp harness/trial_calls.cpp)
# These touch Views only in kernels and through copies, so they use whatever the default memory space is.
test_objects(tests_for_any_memory
  along_test.cpp buffers_test.cpp collectives_test.cpp disagreement_test.cpp messages_test.cpp reductions_test.cpp
  reproducibility_test.cpp requests_test.cpp teams_test.cpp quantized/quantized_test.cpp fused/experts_test.cpp
  fused/tiles_test.cpp fused/whole_layers_test.cpp
  solver/league_test.cpp solver/halo_test.cpp solver/migrate_test.cpp)
test_objects(long_tests_for_any_memory OPTIMIZED quantized/compressed_test.cpp fused/linear_test.cpp)

# Tests start more threads than there may be cores, so idle ones must sleep.
set(environment OMP_WAIT_POLICY=passive OMP_PROC_BIND=false OPENBLAS_NUM_THREADS=1)

# kohort_test(NAME LABEL COMMAND...)
function(kohort_test name label)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 600 ENVIRONMENT "${environment}")
  # Only tests of one process may share the machine; some others assert how soon an error comes.
  if(NOT name MATCHES "^(schedules|misuse|layers|snippets|figures|protocol-model|numbers|checker)")
    set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
  endif()
endfunction()

# Open MPI reads these and others ignore them. All traffic stays on loopback.
set(mpi_environment OMP_NUM_THREADS=2 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo)
set(mpiexec ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})

if(Kokkos_ENABLE_CUDA OR Kokkos_ENABLE_HIP)
  add_subdirectory(device)
  return()
endif()

test_objects(test_spawning OPTIMIZED harness/spawn_main.cpp)
test_objects(tests_of_arithmetic OPTIMIZED algorithms_test.cpp checker_test.cpp numbers_test.cpp fused/product_test.cpp)
test_objects(tests_on_one_host
  connect_test.cpp engine_test.cpp environment_test.cpp lost_peers_test.cpp recovery_test.cpp strides_test.cpp
  links_test.cpp observing_test.cpp policies_test.cpp rank_table_test.cpp stress_test.cpp quantized/formats_test.cpp
  misuse_test.cpp device_parts_test.cpp domains_test.cpp scale_test.cpp large_hosts_test.cpp tuning/tuning_test.cpp)

# Most of a file's time goes on templates that all of them use, so several are compiled as one.
set_target_properties(long_tests_for_any_memory tests_of_arithmetic PROPERTIES UNITY_BUILD ON)
set_target_properties(tests_for_any_memory tests_on_one_host PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(compile_together group)
  list(TRANSFORM ARGN APPEND _test.cpp)
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()
compile_together(calls along buffers collectives disagreement messages reductions reproducibility requests teams)
compile_together(fused solver/league solver/halo solver/migrate fused/experts fused/tiles fused/whole_layers
  quantized/quantized)
compile_together(engine connect engine environment links scale large_hosts misuse lost_peers recovery)
compile_together(settings observing policies rank_table stress device_parts domains strides tuning/tuning)

add_library(test_hidden_library SHARED harness/hidden_library.cpp)
target_link_libraries(test_hidden_library PRIVATE kohort_without_kokkos_library)
target_compile_options(test_hidden_library PRIVATE -O0 -fvisibility=hidden -fvisibility-inlines-hidden)

add_executable(kohort-tests)
target_link_libraries(kohort-tests PRIVATE
  test_spawning test_trials tests_of_arithmetic long_tests_for_any_memory tests_on_one_host tests_for_any_memory test_session
  test_hidden_library)

# The engine, requests, messages and failures: what the sanitizers run. It is a third of the build.
test_objects(core_tests lost_peers_test.cpp recovery_test.cpp messages_test.cpp requests_test.cpp stress_test.cpp)
set_target_properties(core_tests PROPERTIES UNITY_BUILD ON)
add_executable(kohort-core-tests)
target_link_libraries(kohort-core-tests PRIVATE test_spawning test_trials core_tests test_session)
set_target_properties(core_tests kohort-core-tests PROPERTIES EXCLUDE_FROM_ALL ON)

foreach(tag collectives algorithms hierarchy property teams reductions reproducibility buffers messages requests
    policies failures environment connect observing stress numbers checker rank_table quantized fused device
    engine tuning many-ranks leagues halos migrate scale)
  kohort_test(${tag} host kohort-tests "[${tag}]")
endforeach()
# A program of its own, whose test file comes first in the link, so that its copies of our functions are the ones kept.
add_library(tests_with_fast_math OBJECT fast_math_test.cpp)
target_link_libraries(tests_with_fast_math PUBLIC test_settings)
target_compile_options(tests_with_fast_math PRIVATE -O2 -ffast-math)
add_executable(kohort-fast-math-tests)
target_link_libraries(kohort-fast-math-tests PRIVATE tests_with_fast_math test_spawning test_session -ffast-math)
kohort_test(fast-math host kohort-fast-math-tests)
if(Kokkos_ENABLE_OPENMP)
  kohort_test(bound-threads host ${CMAKE_COMMAND} -E env OMP_PROC_BIND=spread OMP_PLACES=threads $<TARGET_FILE:kohort-tests> "[bound-threads]")
endif()
foreach(tag huge schedules schedules-1000 schedules-1024)
  kohort_test(${tag} long kohort-tests "[${tag}]")
endforeach()

if(TARGET kohort::mpi)
  add_executable(kohort-mpi-tests harness/mpi_main.cpp mpi_test.cpp network_test.cpp)
  set_target_properties(kohort-mpi-tests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(kohort-mpi-tests PRIVATE kohort::mpi test_trials long_tests_for_any_memory tests_for_any_memory
    test_session)
  target_compile_options(kohort-mpi-tests PRIVATE ${KOHORT_TEST_OPTIMIZATION})

  list(APPEND environment ${mpi_environment})

  # mpi_test(NAME RANKS FILTER VARIABLE=VALUE...)
  function(mpi_test name ranks filter)
    list(APPEND environment KOHORT_TEST_WORLD=${ranks} ${ARGN})
    kohort_test(${name} mpi ${mpiexec} ${ranks} $<TARGET_FILE:kohort-mpi-tests> ${filter})
  endfunction()

  mpi_test(mpi 4 "[mpi]")
  mpi_test(mpi-single-threaded 3 "[single]" KOHORT_TEST_SINGLE_THREADED=1)
  mpi_test(over-tcp 5 "[any]" KOHORT_ENGINE=mpi)
  set(layout_tests "[any]~[huge]~[hierarchy]~[algorithms]")
  mpi_test(hosts-2+2 4 "[any]~[huge]" KOHORT_TEST_HOSTS=0,0,1,1)
  mpi_test(hosts-3+1 4 ${layout_tests} KOHORT_TEST_HOSTS=0,0,0,1)
  mpi_test(hosts-3+2+1 6 ${layout_tests} KOHORT_TEST_HOSTS=0,0,0,1,1,2)
  mpi_test(hosts-round-robin 5 ${layout_tests} KOHORT_TEST_HOSTS=0,1,0,1,0)

  if(TARGET poisson)
    kohort_test(example-poisson example ${mpiexec} 3 $<TARGET_FILE:poisson> 100)
    set_tests_properties(example-poisson PROPERTIES PASS_REGULAR_EXPRESSION "3 ranks.*both match the known solution")
  endif()
  if(TARGET solver)
    # solver_test(NAME RANKS VARIABLE=VALUE...)
    function(solver_test name ranks)
      list(APPEND environment ${ARGN})
      kohort_test(${name} example ${mpiexec} ${ranks} $<TARGET_FILE:solver> 7)
    endfunction()
    solver_test(example-solver 3)
    solver_test(example-solver-two-hosts 2 KOHORT_HOSTS=0,1)
  endif()
  if(TARGET kohort-bench-solver)
    foreach(suite cg halo index migrate transpose face requests split)
      kohort_test(benchmark-${suite} example ${mpiexec} 2 $<TARGET_FILE:kohort-bench-solver> ${suite} 10 --samples 1)
    endforeach()
  endif()
  if(TARGET kohort-bench-fused)
    kohort_test(benchmark-compressed example ${mpiexec} 2 $<TARGET_FILE:kohort-bench-fused> compressed 10K --samples 1)
    kohort_test(benchmark-types example ${mpiexec} 2 $<TARGET_FILE:kohort-bench-fused> types 1000 --samples 1)
    kohort_test(benchmark-quantized example ${mpiexec} 2 $<TARGET_FILE:kohort-bench-fused> quantized 3 256 --samples 1)
  endif()
  if(TARGET kohort-bench-fused AND KOHORT_DNNL_LIBRARY)
    foreach(suite linear overlap int8 product norm)
      kohort_test(benchmark-${suite} example ${mpiexec} 2 $<TARGET_FILE:kohort-bench-fused> ${suite} 9 70 33 --samples 1)
    endforeach()
  endif()
  if(TARGET gpt2)
    # Debian's packages serve its own Python, which need not be the first on the path.
    find_program(KOHORT_PYTHON python3 HINTS /usr/bin REQUIRED)
    kohort_test(example-gpt2 example ${KOHORT_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/gpt2/check.py $<TARGET_FILE:gpt2> ${mpiexec})
  endif()
  if(TARGET kohort-tune)
    kohort_test(tune example ${CMAKE_CURRENT_SOURCE_DIR}/tuning/check.sh ${mpiexec} 2 $<TARGET_FILE:kohort-tune>)
  endif()
  if(TARGET kohort_preload)
    add_executable(plain_mpi standalone/plain_mpi.cpp standalone/plain_mpi_reductions.cpp standalone/plain_mpi_errors.cpp
      standalone/plain_mpi_requests.cpp)
    set_target_properties(plain_mpi PROPERTIES UNITY_BUILD ON ENABLE_EXPORTS ON)
    target_link_libraries(plain_mpi PRIVATE MPI::MPI_CXX Threads::Threads)
    target_compile_features(plain_mpi PRIVATE cxx_std_20)
    target_compile_options(plain_mpi PRIVATE -O0)
    kohort_test(preload example ${CMAKE_CURRENT_SOURCE_DIR}/standalone/check_preload.sh $<TARGET_FILE:kohort_preload>
      $<TARGET_FILE:plain_mpi> ${mpiexec} 4)

    # MPI's wrapper builds it, so that Fortran need not be one of the project's languages.
    cmake_path(GET MPIEXEC_EXECUTABLE PARENT_PATH mpi_programs)
    find_program(KOHORT_MPIFORT mpifort PATHS ${mpi_programs} NO_DEFAULT_PATH)
    find_program(KOHORT_GFORTRAN gfortran)
    if(KOHORT_MPIFORT AND KOHORT_GFORTRAN)
      # mpif.h has no interfaces, so gfortran objects to buffers of different types.
      add_custom_command(OUTPUT plain_mpi_fortran DEPENDS standalone/plain_mpi.F90 COMMAND ${KOHORT_MPIFORT}
        -fallow-argument-mismatch -w ${CMAKE_CURRENT_SOURCE_DIR}/standalone/plain_mpi.F90 -o plain_mpi_fortran)
      add_custom_target(plain_fortran ALL DEPENDS plain_mpi_fortran)
      kohort_test(preload-fortran example ${CMAKE_CURRENT_SOURCE_DIR}/standalone/check_preload.sh
        $<TARGET_FILE:kohort_preload> ${CMAKE_CURRENT_BINARY_DIR}/plain_mpi_fortran ${mpiexec} 4)
    endif()
  endif()
  if(TARGET kohort-bench)
    kohort_test(benchmark example ${CMAKE_CURRENT_SOURCE_DIR}/standalone/check_benchmark.sh ${mpiexec} 2 $<TARGET_FILE:kohort-bench>)
  endif()
endif()

if(KOHORT_BUILD_EXAMPLES)
  foreach(name ${small_examples})
    set(program $<TARGET_FILE_DIR:small_examples>/${name})
    kohort_test(example-${name} example ${program})
    # Again with what Kokkos recommends, and none of the variables that the tests set.
    add_test(NAME example-${name}-bound COMMAND ${program})
    set_tests_properties(example-${name}-bound PROPERTIES LABELS example TIMEOUT 600 RUN_SERIAL ON
      ENVIRONMENT "OMP_PROC_BIND=spread;OMP_PLACES=threads")
  endforeach()
  if(TARGET quant_all_reduce)
    kohort_test(example-quant example ${CMAKE_CURRENT_SOURCE_DIR}/standalone/check_quant_example.sh $<TARGET_FILE:quant_all_reduce>)
  endif()
endif()

add_executable(spans_only standalone/spans_only.cpp)
target_link_libraries(spans_only PRIVATE kohort_without_kokkos_library)
target_compile_options(spans_only PRIVATE -O1)
kohort_test(spans-only standalone spans_only)

if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize")
  add_executable(threads_as_ranks standalone/threads_as_ranks.cpp)
  target_link_libraries(threads_as_ranks PRIVATE kohort::kohort -fsanitize=thread)
  target_compile_options(threads_as_ranks PRIVATE -O1 -g1 -fsanitize=thread)
  # Older sanitizers cannot cope with the address randomisation of newer kernels.
  kohort_test(thread-sanitizer standalone setarch ${CMAKE_SYSTEM_PROCESSOR} -R $<TARGET_FILE:threads_as_ranks>)
endif()

add_library(misuse OBJECT EXCLUDE_FROM_ALL standalone/misuse.cpp)
target_link_libraries(misuse PRIVATE kohort::kohort)
target_compile_definitions(misuse PRIVATE KOHORT_MISUSE)
target_compile_options(misuse PRIVATE $<$<CXX_COMPILER_ID:Clang>:-ferror-limit=0>)
set_target_properties(misuse PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
kohort_test(misuse standalone ${here}/standalone/check_misuse.sh ${here}/standalone/misuse.cpp
  ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target misuse)

kohort_test(layers source ${here}/standalone/check_layers.sh)
kohort_test(snippets source ${here}/standalone/check_snippets.sh)
kohort_test(figures source ${here}/standalone/check_figures.sh)
find_program(SPIN spin)
if(SPIN)
  kohort_test(protocol-model source ${here}/model/check.sh)
endif()


