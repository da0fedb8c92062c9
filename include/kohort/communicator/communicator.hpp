#pragma once

#include <chrono>
#include <kohort/call/access.hpp>
#include <kohort/communicator/leagues.hpp>
#include <kohort/communicator/own_port.hpp>
#include <kohort/communicator/regroup.hpp>
#include <kohort/communicator/resources.hpp>
#include <kohort/engine/relay/proxy_progress.hpp>
#include <kohort/execute/port.hpp>
#include <memory>
#include <string>
#include <vector>

namespace kohort {

enum class CommunicatorState : std::uint8_t { ready, suspended, failed };

namespace detail {

/// A forked child's copy of a communicator has the parent's shared memory and none of its threads. Ending that copy
/// would tell the peers that the parent has left.
struct DeleteUnlessForked {
  void operator()(State* state) const {
    if (state->where.process.pid == getpid()) delete state;
  }
};

}  // namespace detail

/// This rank's totals, over the host and all open ports.
struct Counters {
  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;  ///< Of each call's larger buffer.
  /// By peer. A wait counts once it has outlasted the first tens of microseconds.
  std::vector<std::chrono::duration<double>> waited;
};

/// As the first argument of a call, makes it return a `Request` at once.
template <class Space>
class Async {
  friend class Communicator<Space>;
  friend struct detail::Access;
  explicit Async(Communicator<Space>& comm) : comm_(&comm) {}
  Communicator<Space>* comm_;
};

/// A group of ranks. One thread at a time may make host calls on it; `abort` and `status` are for any thread.
template <class Space = Kokkos::DefaultExecutionSpace>
class Communicator {
 public:
  /// Holds no ranks, as after a move.
  Communicator() = default;
  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) noexcept = default;
  // Compilers quote the next line to whoever copies one, as a kernel's capture would.
  Communicator(const Communicator&) = delete;  // a kernel takes comm.open_port() or comm.open_league() instead
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() = default;

  explicit operator bool() const { return state_ != nullptr; }

  [[nodiscard]] int rank() const { return state().rank; }
  [[nodiscard]] int size() const { return state().size; }
  [[nodiscard]] const std::string& name() const { return state().settings.options.name; }
  [[nodiscard]] const Placement& placement() const { return *state().placement; }

  [[nodiscard]] CommunicatorState status() const {
    if (state().locals.rank_status->failed()) return CommunicatorState::failed;
    return detail::load_acquire(state().locals.rank_status->suspended) != 0 ? CommunicatorState::suspended
                                                                            : CommunicatorState::ready;
  }

  [[nodiscard]] Counters counters() const {
    Counters counters{.waited = std::vector<std::chrono::duration<double>>(size())};
    counters.calls = state().host->endpoint.history->started();
    state().for_each_channel_set([&](const detail::ChannelSet<>& set) {
      for (std::size_t team = 0; team < set.channels().size(); ++team) {
        const detail::ChannelCounts counts = set.counts(team);
        if (!set.front().endpoint.launched) {
          counters.calls += (set.front().endpoint.team >= 0 ? counts.collectives : 0) + counts.messages;
          counters.bytes += counts.bytes;
        }
        for (int peer = 0; peer < size(); ++peer)
          counters.waited[peer] += std::chrono::nanoseconds(detail::load_acquire(counts.waited[peer]));
      }
    });
    return counters;
  }

  /// The instance on which calls are ordered and ports launch; the default one unless set.
  [[nodiscard]] Space space() { return *instance().space; }
  /// On a GPU, the instance must be on the device that the communicator connected on.
  void set_space(const Space& space) {
    if (!state().ports.empty()) throw Error(ErrorCode::invalid_state, "set_space must come before open_port");
    if (const int device = detail::device_of(space); state().device >= 0 && device != state().device)
      throw Error(
          ErrorCode::invalid_argument,
          fmt::format(
              "the instance is on device {}, and the communicator's memory on device {}; pass the instance to connect",
              device, state().device));
    if (state().instance) wait_for_kernels();  // those on the new one would use the same channels
    attach_instance(space);
  }

  /// Waits for the work on the instance, and throws if a call in a kernel failed or was refused.
  void fence() {
    wait_for_kernels();
    state().report_kernels(false);
  }

  [[nodiscard]] Async<Space> async() { return Async<Space>(*this); }

  /// Collective; extents may differ between ranks. On the host, peers read the zeroed View in place. It
  /// lives until `free` or the communicator's end.
  template <class T, std::integral... Extents>
    requires(sizeof...(Extents) >= 1 && sizeof...(Extents) <= 3)
  [[nodiscard]] auto allocate(const std::string& label, Extents... extents) {
    static_assert(detail::Transferable<T>, "kohort: elements must be trivially copyable");
    using Data =
        std::conditional_t<sizeof...(Extents) == 1, T*, std::conditional_t<sizeof...(Extents) == 2, T**, T***>>;
    std::size_t count = 1;
    bool overflow = false;
    ((overflow = __builtin_mul_overflow(count, extents, &count) || overflow), ...);
    detail::before_set_up(state(), detail::OpCode::allocate, 0, [&] { wait_for_kernels(); });
    auto* data = reinterpret_cast<T*>(detail::allocate(state(), label, overflow ? ~std::size_t{0} : count, sizeof(T)));
    return Kokkos::View<Data, Kokkos::LayoutRight, typename Space::memory_space>(data,
                                                                                 static_cast<std::size_t>(extents)...);
  }

  /// Collective.
  template <detail::View V>
  void free(const V& view) {
    wait_for_kernels();
    detail::deallocate(state(), view.data());
  }

  /// Collective. Pinning engine::Proxy sends even local peers' messages through MPI.
  template <detail::DefaultEngine E = engine::Automatic>
  [[nodiscard]] Port<Space> open_port(const PortOptions& options = {}, E /*engine*/ = {}) {
    Port<Space> port;
    port.instance_ = detail::before_set_up(state(), detail::OpCode::open_port, options.teams,
                                           [&] { return &instance_for_kernels("open_port"); });
    port.channels_ = detail::open_port(state(), {options, choice_of<E>, space().concurrency()});
    port.rank_ = rank();
    port.size_ = size();
    port.teams_ = options.teams;
    port.team_size_ = options.team_size;
    return port;
  }

  /// Collective. Ports that are not closed end with the communicator.
  void close_port(const Port<Space>& port) {
    fence();
    detail::close_port(state(), port.channels_);
  }

  /// Collective. Ranks may differ in their teams and threads. If any rank's cannot all run at once, all refuse.
  template <detail::DefaultEngine E = engine::Automatic>
  [[nodiscard]] League<Space> open_league(const LeagueOptions& options = {}, E /*engine*/ = {}) {
    League<Space> league;
    league.instance_ = detail::before_set_up(state(), detail::OpCode::open_league, 0,
                                             [&] { return &instance_for_kernels("open_league"); });
    std::tie(league.handle_, league.team_size_) =
        detail::open_league(state(), options, choice_of<E>, space().concurrency());
    return league;
  }

  /// Collective. Leagues that are not closed end with the communicator.
  void close_league(const League<Space>& league) {
    fence();
    detail::close_port(state(), league.handle_.channels);
  }

  /// Makes a user's engine available to host calls whose policy names its type.
  template <Transport E>
  void attach(E engine) {
    for (const auto& entry : state().pinned)
      if (entry.key == &detail::type_key<E>)
        throw Error(ErrorCode::invalid_state, "attach: an engine of this type is already attached");
    detail::add_engine(state(), &detail::type_key<E>, detail::EngineKind::user,
                       std::make_unique<detail::ProxyProgress<E>>(std::move(engine)));
  }

  /// Collective. Ranks of one colour form a communicator, in the order of their keys and then their ranks.
  /// A negative colour gives an empty one.
  [[nodiscard]] Communicator split(int colour, int key = 0) {
    Communicator part;
    detail::split(state(), colour, key, part.adopter());
    return part;
  }
  [[nodiscard]] Communicator dup() { return split(0); }

  /// Collective over the ranks that are still alive, on one host. They keep their order. This one is aborted.
  [[nodiscard]] Communicator shrink() {
    Communicator rest;
    detail::shrink(state(), rest.adopter());
    return rest;
  }

  /// Fails the communicator, which releases every wait on it, here and then on the other ranks.
  void abort() { state().abort(); }

  /// Collective. Until `resume`, calls are refused and staging memory is back with the system.
  void suspend() {
    wait_for_kernels();
    detail::set_suspended(state(), true);
  }
  /// Collective. It waits for the other ranks with no time limit.
  void resume() { detail::set_suspended(state(), false); }

 private:
  friend struct detail::Access;
  template <class E>
  static constexpr EngineChoice choice_of = std::same_as<E, engine::Proxy>    ? EngineChoice::mpi
                                            : std::same_as<E, engine::Shared> ? EngineChoice::shared
                                                                              : EngineChoice::automatic;

  explicit Communicator(std::unique_ptr<detail::State> state) : state_(state.release()) {
    if (state_) prepare_for_kernels();
  }
  Communicator(std::unique_ptr<detail::State> state, const Space& space) : state_(state.release()) {
    attach_instance(space);
    prepare_for_kernels();
  }

  detail::Adopt adopter() {
    return [this](std::unique_ptr<detail::State> made) { *this = Communicator(std::move(made)); };
  }

  /// -1 for the thread's current device, which is the only sign of where kernels will run if Kokkos has not started, or
  /// if ranks are threads: those cannot all use the default instance, and have yet to set their own.
  [[nodiscard]] int device_to_use() const {
    if (state_->instance) return state_->instance->device();
    const auto find_default = detail::find_default_device<Space>;
    return find_default == nullptr || state_->has_threads_as_ranks() ? -1 : find_default();
  }

  void prepare_for_kernels() {
    if constexpr (detail::GpuSpace<Space>) {
      const int device = device_to_use();
      detail::prepare_device(*state_, [device] {
        return std::make_unique<detail::GpuPlatform<typename detail::VendorOf<Space>::Type>>(device);
      });
    } else {
      detail::prepare_host_threads(*state_);
    }
  }

  void attach_instance(const Space& space) {
    if constexpr (detail::GpuSpace<Space>) static_cast<void>(&detail::default_device_linked<Space>);
    const auto attached = std::make_shared<detail::InstanceOf<Space>>(space);
    detail::Attachment::enlist(attached);
    state().instance = attached;
  }

  [[nodiscard]] detail::State& state() const {
    if (!state_) [[unlikely]]
      throw_empty();
    return *state_;
  }
  [[noreturn]] __attribute__((noinline)) static void throw_empty() {
    throw Error(ErrorCode::invalid_state, "the communicator is empty");
  }

  void attach_if_running() {
    if (!state().instance && Kokkos::is_initialized()) set_space(Space());
  }

  detail::InstanceOf<Space>& instance() {
    attach_if_running();
    auto* attached = static_cast<detail::InstanceOf<Space>*>(state().instance.get());
    if (attached == nullptr || !attached->space) throw Error(ErrorCode::invalid_state, "Kokkos is not running");
    return *attached;
  }

  detail::InstanceOf<Space>& instance_for_kernels(const char* call) {
    if (!detail::host_accessible<typename Space::memory_space> && !detail::GpuSpace<Space>)
      throw Error(ErrorCode::unavailable, fmt::format("{}: Kohort has no platform for this execution space", call));
    return instance();
  }

  /// A peer may need this rank's MPI to move before it can do its part of a kernel here.
  void wait_for_kernels() {
    if constexpr (!detail::synchronous<Space>) {
      if (instance().capturing())
        throw Error(ErrorCode::invalid_state,
                    "this call waits for kernels, which cannot run while their stream is being captured");
      for (const detail::Nanoseconds began = detail::now(); !instance().idle();)
        if (!state().idle(state().host->endpoint)) detail::stand_aside(detail::now() - began);
      instance().fence();
    }
  }

  std::unique_ptr<detail::State, detail::DeleteUnlessForked> state_;
};

}  // namespace kohort
