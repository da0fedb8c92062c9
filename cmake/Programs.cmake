# Settings for Kohort's own programs. None of them is exported.

option(KOHORT_WARNINGS_AS_ERRORS "Fail on warnings in Kohort's own programs" OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${KOHORT_WARNINGS_AS_ERRORS}>:-Werror>)
