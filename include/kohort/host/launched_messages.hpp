#pragma once

// A host's sends and receives as a kernel.

#include <kohort/host/launch.hpp>

namespace kohort::detail {

/// Messages are one team's work. They have been uploaded to its workspace, and each thread takes a copy.
struct LaunchedMessages {
  int count;

  /// The largest team that has room for that; 0 if none has.
  static int team_size(std::size_t count) {
    constexpr std::size_t warp = 64;
    const std::size_t copies = team_workspace_bytes / (greater<std::size_t>(count, 1) * sizeof(Message));
    return static_cast<int>(lesser<std::size_t>((greater<std::size_t>(copies, 1) - 1) / warp * warp, device_team_size));
  }
  static constexpr std::size_t most = team_workspace_bytes / sizeof(Message) / 65;

  KOKKOS_FUNCTION void operator()(Channel& channel, ThreadGroup& threads, Part) const {
    auto* const uploaded = reinterpret_cast<Message*>(channel.memory.workspace);
    Message* const own = uploaded + static_cast<std::size_t>(count) * (1 + threads.rank());
    for (int i = 0; i < count; ++i) own[i] = uploaded[i];
    const bool succeeded = deliver(channel, own, count, threads, NoWork{});
    if (threads.leads()) static_cast<void>(outcome_of(channel, succeeded));
  }
};

inline bool on_device(std::span<const Message> messages) { return !messages.empty() && messages[0].launch != nullptr; }

inline ArgumentError check_launch(std::span<const Message> messages) {
  for (const Message& message : messages)
    if (message.launch != messages[0].launch) return {Cause::mixed_memory};
  const bool too_long = messages.size() > LaunchedMessages::most && messages[0].launch != nullptr;
  return too_long ? ArgumentError{Cause::long_batch, LaunchedMessages::most, messages.size()} : ArgumentError{};
}

template <class Space>
void launch_message_batch(State& state, std::span<const Message> messages) {
  state.provide_launch_workspace(1);
  const LaunchTicket launch_ticket = state.depart(signature_of(OpCode::message), 1, true);
  upload<Space>(state, 1, Destination::workspace, std::as_bytes(messages));
  launch<Space>(state, "kohort::messages", launch_ticket, LaunchedMessages{static_cast<int>(messages.size())},
                LaunchedMessages::team_size(messages.size()));
}

template <class B>
void locate([[maybe_unused]] Message& message) {
  if constexpr (!on_host<B>) message.launch = &launch_message_batch<typename B::execution_space>;
}

}  // namespace kohort::detail
