// Gradient descent on least squares, with each rank holding different data. The ranks' gradients stay large at the
// optimum, so the noise of compressing them never fades. Error feedback cancels it.

#include <fmt/format.h>

#include <cmath>
#include <kohort/kohort.hpp>
#include <vector>

using Vector = std::vector<float>;
constexpr int unknowns = 1000;

float target(int rank, int i) { return 10 * std::sin(static_cast<float>(i * (rank + 1))); }

/// The root-mean-square distance from the optimum after some steps, of a size that shrinks.
template <class Op>
double descend(kohort::Communicator<>& comm, Op average) {
  Vector x(unknowns);
  Vector gradient(unknowns);
  for (int step = 0; step < 2000; ++step) {
    for (int i = 0; i < unknowns; ++i) gradient[i] = x[i] - target(comm.rank(), i);
    kohort::all_reduce(comm, gradient, average);
    for (int i = 0; i < unknowns; ++i) x[i] -= gradient[i] / static_cast<float>(step + 1);
  }
  double squares = 0;
  for (int i = 0; i < unknowns; ++i) {
    double optimum = 0;
    for (int rank = 0; rank < comm.size(); ++rank) optimum += target(rank, i);
    squares += std::pow(x[i] - optimum / comm.size(), 2);
  }
  return std::sqrt(squares / unknowns);
}

int run(kohort::Communicator<>& comm) {
  // [feedback]
  const auto in_bytes = kohort::compressed<std::int8_t>(kohort::average);
  std::vector<float> lost(unknowns);  // zeros, kept from call to call
  const auto with_feedback = in_bytes.with_feedback(lost);
  // [feedback]
  const double plain = descend(comm, kohort::average);
  const double lossy = descend(comm, in_bytes);
  const double corrected = descend(comm, with_feedback);
  if (comm.rank() == 0)
    fmt::print("distance from the optimum: float {:.1e}, int8 {:.1e}, int8 with feedback {:.1e}\n", plain, lossy,
               corrected);
  return corrected < 1e-4 && plain < 1e-4 && lossy > 50 * corrected ? 0 : 1;
}

int main() { return kohort::spawn(2, run); }
