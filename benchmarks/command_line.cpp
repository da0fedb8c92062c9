#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "settings.hpp"

namespace bench {

std::optional<Settings> parse_command_line(int argc, char** argv, bool speaks, int& status) {
  Settings s;
  std::size_t smallest = 8;
  std::size_t largest = std::size_t{64} << 20;
  std::size_t factor = 2;
  const auto size = CLI::AsSizeValue(false);
  const auto sane = CLI::Range(std::size_t{1}, std::size_t{2} << 30);

  CLI::App app("Times a collective beside MPI and a bare loop, and checks its result.", "kohort-bench");
  app.add_option("collective", s.collective, "all_reduce, all_gather, barrier, send_recv and so on")->required();
  app.add_option("-b,--minbytes", smallest, "The first size of the larger buffer (8)")->transform(size)->check(sane);
  app.add_option("-e,--maxbytes", largest, "The last size (64M)")->transform(size)->check(sane);
  app.add_option("-f,--stepfactor", factor, "The factor between sizes (2)")->check(CLI::Range(2, 1 << 30));
  app.add_option("--sizes", s.sizes, "These sizes instead, with commas between")
      ->delimiter(',')
      ->transform(size)
      ->check(sane);
  app.add_option("-n,--iters", s.iterations, "Calls in a sample (enough for 2 ms)")->check(CLI::PositiveNumber);
  app.add_option("-w,--warmup_iters", s.warmup, "Untimed calls first (5)")->check(CLI::NonNegativeNumber);
  app.add_option("--samples", s.samples, "Samples of each contestant, taken in turns (15)")->check(CLI::PositiveNumber);
  app.add_option("-d,--datatype", s.type, "(float)")->check(CLI::IsMember({"float", "double", "int32", "int64"}));
  app.add_option("-o,--op", s.op, "(sum)")->check(CLI::IsMember({"sum", "prod", "min", "max"}));
  app.add_option("--algorithm", s.algorithm, "As in KOHORT_ALGORITHM (automatic)");
  app.add_option("--engine", s.engine, "(automatic)")->check(CLI::IsMember({"automatic", "shared", "mpi"}));
  app.add_option("--buffers", s.buffers, "(ordinary)")->check(CLI::IsMember({"ordinary", "allocate"}));
  app.add_flag("--idle", s.idle, "Leave the buffers alone between calls, which no real program does");
  app.add_flag("!--no-floor", s.floor, "Leave the bare loop out, which halves a run");
  app.add_option("--json", s.json, "Also write the results to this file");
  try {
    app.parse(argc, argv);
    if (smallest > largest) throw CLI::ValidationError("-b is larger than -e");
  } catch (const CLI::ParseError& error) {
    if (speaks) app.exit(error);
    status = error.get_exit_code() == 0 ? 0 : 2;
    return std::nullopt;
  }
  if (s.sizes.empty())
    for (std::size_t bytes = smallest; bytes <= largest; bytes *= factor) s.sizes.push_back(bytes);
  if (s.collective == "barrier") s.sizes = {0};
  return s;
}

}  // namespace bench
