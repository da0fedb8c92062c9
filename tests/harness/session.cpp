#define CATCH_CONFIG_RUNNER
#include "catch.hpp"

namespace test {
int run_session(int argc, char** argv) { return Catch::Session().run(argc, argv); }
}  // namespace test
