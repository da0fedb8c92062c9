// The main of kohort-bench-fused and kohort-bench-solver, whose suites time calls beside the same work done with MPI.

#include <CLI/CLI.hpp>

#include "race.hpp"

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int status = 0;
  {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    auto comm = kohort::mpi::connect(MPI_COMM_WORLD);
    bench::Setting setting{comm, {}, 11};
    std::string suite;
    CLI::App app("Times a suite of calls beside the same work done with MPI");
    app.add_option("suite", suite)->required()->check(CLI::IsMember(bench::suites()));
    app.add_option("numbers", setting.numbers, "Sizes in bytes, or a shape, in place of the suite's own")
        ->transform(CLI::AsSizeValue(false))
        ->check(CLI::PositiveNumber);
    app.add_option("--model", setting.model, "For gpt2: a folder with config.json and model.safetensors");
    app.add_option("--samples", setting.samples)->check(CLI::PositiveNumber);
    try {
      app.parse(argc, argv);
      bench::suites().at(suite)(setting);
      status = setting.wrong > 0 ? 1 : 0;
    } catch (const CLI::ParseError& error) {
      status = comm.rank() == 0 ? app.exit(error) : error.get_exit_code();
    }
  }
  MPI_Finalize();
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
