# add_joined_programs(TARGET FOLDER NAME...): one executable of the programs FOLDER/NAME.cpp, and for each name a
# target, and a link beside the executable that runs that program.
function(add_joined_programs target folder)
  list(TRANSFORM ARGN REPLACE ".+" "${folder}/\\0.cpp" OUTPUT_VARIABLE sources)
  set(join ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/join_programs.sh)
  add_custom_command(OUTPUT ${target}.cpp COMMAND ${join} ${sources} > ${target}.cpp DEPENDS ${join} ${sources})
  add_executable(${target} ${CMAKE_CURRENT_BINARY_DIR}/${target}.cpp)
  target_include_directories(${target} PRIVATE ${folder})
  foreach(name ${ARGN})
    add_custom_command(TARGET ${target} POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E create_symlink ${target} $<TARGET_FILE_DIR:${target}>/${name})
    add_custom_target(${name} DEPENDS ${target})
  endforeach()
endfunction()
