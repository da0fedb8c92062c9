// Continues a list of tokens with a tensor-parallel GPT-2, under mpirun. generate.py does the same for text.

#include <CLI/CLI.hpp>
#include <kohort/mpi.hpp>

#include "decoder.hpp"

namespace {

using namespace gpt2;

using Run = void (*)(const Decoder&, std::span<const int>, std::size_t, const Activations&);

template <class Wire>
void run_with(const Decoder& decoder, std::span<const int> tokens, std::size_t position, const Activations& a) {
  if constexpr (std::same_as<Wire, float>) decoder.run(tokens, position, a, kohort::sum);
  else decoder.run(tokens, position, a, kohort::compressed<Wire>(kohort::sum));
}

const std::map<std::string, Run> wires{{"float", run_with<float>},
                                       {"half", run_with<kohort::Half>},
                                       {"bfloat16", run_with<kohort::BFloat16>},
                                       {"int8", run_with<std::int8_t>},
                                       {"e4m3", run_with<kohort::Float8E4M3>},
                                       {"e5m2", run_with<kohort::Float8E5M2>},
                                       {"hifloat8", run_with<kohort::HiFloat8>},
                                       {"int4", run_with<kohort::Int4>},
                                       {"mxfp4", run_with<kohort::MxFloat4>}};

struct Settings {
  std::string folder, logits, wire = "float";
  std::vector<int> tokens;
  std::size_t wanted = 32;
};

/// Adds all ranks' columns of each row to `all`.
void collect(kohort::Communicator<>& comm, const Matrix& logits, std::size_t vocabulary, std::vector<float>& all) {
  std::vector<std::size_t> counts(comm.size());
  for (int rank = 0; rank < comm.size(); ++rank) counts[rank] = kohort::share_of(vocabulary, rank, comm.size()).count;
  for (std::size_t i = 0; i < logits.extent(0); ++i) {
    all.resize(all.size() + vocabulary);
    kohort::all_gather_v(comm, std::span(logits.data() + i * logits.extent(1), logits.extent(1)),
                         std::span(all).last(vocabulary), counts);
  }
}

void generate(kohort::Communicator<>& comm, Settings settings) {
  const Checkpoint model(settings.folder);
  std::vector<int>& tokens = settings.tokens;
  const std::size_t given = tokens.size();
  if (settings.wanted > model.positions || given + settings.wanted - 1 > model.positions)
    throw std::runtime_error(
        fmt::format("{} tokens and {} more pass the model's {} positions", given, settings.wanted, model.positions));
  for (const int token : tokens)
    if (static_cast<std::size_t>(token) >= model.vocabulary)
      throw std::runtime_error(fmt::format("token {} is not among the model's {}", token, model.vocabulary));
  const Shard shard(model, comm.rank(), comm.size());
  const Decoder decoder(comm, shard);

  const bool keeps = !settings.logits.empty();
  std::vector<float> kept;
  const auto step = [&](const Activations& a, const Matrix& logits) {
    const std::size_t position = tokens.size() - a.x.extent(0);
    wires.at(settings.wire)(decoder, std::span(tokens).subspan(position), position, a);
    decoder.score(a, logits);
    if (keeps) collect(comm, logits, model.vocabulary, kept);
    tokens.push_back(decoder.choose(logits));
  };
  const Activations prompt(shard, given), one(shard, 1);
  const Matrix first("logits", keeps ? given : 1, shard.words.count), later("logits", 1, shard.words.count);
  kohort::barrier(comm);
  Kokkos::Timer timer;
  step(prompt, first);
  const double reading = timer.seconds();
  timer.reset();
  while (tokens.size() < given + settings.wanted) step(one, later);
  const double writing = timer.seconds();

  if (comm.rank() != 0) return;
  if (keeps &&
      !std::ofstream(settings.logits, std::ios::binary)
           .write(reinterpret_cast<const char*>(kept.data()), static_cast<std::streamsize>(kept.size() * sizeof(float)))
           .flush())
    throw std::system_error(errno, std::generic_category(), settings.logits);
  fmt::print("{}\n", fmt::join(std::span(tokens).subspan(given), " "));
  fmt::print("{} ranks read {:.0f} tokens a second", comm.size(), static_cast<double>(given) / reading);
  if (settings.wanted > 1) fmt::print(", and wrote {:.0f}", static_cast<double>(settings.wanted - 1) / writing);
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int status = 0;
  {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    auto comm = kohort::mpi::connect(MPI_COMM_WORLD);
    Settings settings;
    CLI::App app("Continues a list of tokens, greedily. It prints the new ones, and then the rates");
    app.add_option("folder", settings.folder, "It has config.json and model.safetensors")->required();
    app.add_option("tokens", settings.tokens)->required();
    app.add_option("--new", settings.wanted, "How many tokens to add")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    app.add_option("--wire", settings.wire, "The format in which sums travel")
        ->check(CLI::IsMember(wires))
        ->capture_default_str();
    app.add_option("--logits", settings.logits, "A new file for each position's logits, as raw float32")
        ->check(CLI::NonexistentPath);
    try {
      app.parse(argc, argv);
      generate(comm, settings);
    } catch (const CLI::ParseError& error) {
      status = comm.rank() == 0 ? app.exit(error) : error.get_exit_code();
    }
  }
  MPI_Finalize();
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpt2: %s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
