// A shared library that is built with -fvisibility=hidden, and so has its own copy of each inline function.

#include <kohort/collectives.hpp>

__attribute__((visibility("default"))) kohort::Request send_from_library(kohort::Communicator<>& comm,
                                                                         const std::vector<int>& data, int to) {
  return kohort::send(comm.async(), data, to);
}
