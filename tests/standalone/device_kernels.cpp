// Kernels with one call each, and the solver, whose footprints check_ptx.sh holds to budgets.

#include <kohort/collectives.hpp>

#include "../../examples/solver.hpp"

auto* whole_solver = &solve;

namespace footprint {

using Team = kohort::Port<>::Team;
using Floats = Kokkos::View<float*>;
using Strided = Kokkos::View<float**, Kokkos::LayoutStride>;

struct Star {
  static constexpr const char* name = "star";

  KOKKOS_FUNCTION void schedule(kohort::AllReduce, const kohort::Call& c, auto& step) const {
    const kohort::Group& g = c.group;
    if (g.rank == 0) {
      step({.from = g.all(), .with = c.in, .into = c.out});
      step({.to = g.all(), .send = c.out});
    } else {
      step({.to = g.peer(0), .send = c.in});
      step({.from = g.peer(0), .into = c.out});
    }
  }
};

struct Data {
  kohort::Port<> port;
  Floats in, out;
  Strided matrix;
};

// The names say what each is to check_ptx.sh.
struct UserValue : Data {
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    out(team.team_rank()) = kohort::all_reduce(port(team), in(0), kohort::sum);
  }
};
struct UserView : Data {
  KOKKOS_FUNCTION void operator()(const Team& team) const { kohort::all_reduce(port(team), in, out, kohort::sum); }
};
struct UserStrided : Data {
  KOKKOS_FUNCTION void operator()(const Team& team) const { kohort::all_reduce(port(team), matrix, kohort::sum); }
};
struct UserGather : Data {
  KOKKOS_FUNCTION void operator()(const Team& team) const { kohort::all_gather(port(team), in, out); }
};
struct UserRing : Data {
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    kohort::all_reduce(port(team), in, out, kohort::sum, kohort::algorithm::Ring{});
  }
};
struct UserAlgorithm : Data {
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    kohort::all_reduce(port(team), in, out, kohort::sum, Star{});
  }
};

template <class... Kernels>
void launch_each(const Data& data) {
  (Kokkos::parallel_for("footprint", data.port.policy(), Kernels{data}), ...);
}

void launch_all(kohort::Communicator<>& comm, const Data& data) {
  launch_each<UserValue, UserView, UserStrided, UserGather, UserRing, UserAlgorithm>(data);
  kohort::all_reduce(comm, data.out, kohort::sum, kohort::algorithm::Direct{});
}

}  // namespace footprint
