#pragma once

// Makes a function or a class a template, so that only the files that use it pay to compile it. Most of a
// program's files make calls; few connect, split or report errors.
#define KOHORT_LAZY template <class = void>

// For code that runs once for a communicator. It is optimised for size, which takes a compiler much less time.
#define KOHORT_SET_UP __attribute__((cold))

// For a function whose static variable is the process's only one, even in libraries built with -fvisibility=hidden.
// g++ ignores it on a template and on a template's members.
#define KOHORT_PROCESS_WIDE __attribute__((visibility("default")))
