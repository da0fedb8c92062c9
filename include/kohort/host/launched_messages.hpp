#pragma once

// A host's sends and receives as a kernel.

#include <kohort/host/launch.hpp>

namespace kohort::detail {

/// Messages are one team's work. They have been uploaded to its workspace, and each thread takes a copy.
struct LaunchedLetters {
  int count;

  /// The largest team that has room for that; 0 if none has.
  static int team_size(std::size_t count) {
    constexpr std::size_t warp = 64;
    const std::size_t copies = team_workspace_bytes / (greater<std::size_t>(count, 1) * sizeof(Letter));
    return static_cast<int>(lesser<std::size_t>((greater<std::size_t>(copies, 1) - 1) / warp * warp, device_team_size));
  }
  static constexpr std::size_t most = team_workspace_bytes / sizeof(Letter) / 65;

  KOKKOS_FUNCTION void operator()(Station& station, Crew& crew, Part) const {
    auto* const uploaded = reinterpret_cast<Letter*>(station.workspace);
    Letter* const own = uploaded + static_cast<std::size_t>(count) * (1 + crew.rank());
    for (int i = 0; i < count; ++i) own[i] = uploaded[i];
    deliver(station, own, count, crew, NoWork{});
  }
};

inline bool on_device(std::span<const Letter> letters) { return !letters.empty() && letters[0].launch != nullptr; }

inline Refusal check_launch(std::span<const Letter> letters) {
  for (const Letter& letter : letters)
    if (letter.launch != letters[0].launch) return {Cause::mixed_memory};
  const bool too_long = letters.size() > LaunchedLetters::most && letters[0].launch != nullptr;
  return too_long ? Refusal{Cause::long_batch, LaunchedLetters::most, letters.size()} : Refusal{};
}

template <class Space>
void launch_letters(State& state, std::span<const Letter> letters) {
  const Departure departure = state.depart(signature_of(Verb::message), 1);
  upload<Space>(state, 1, Destination::workspace, std::as_bytes(letters));
  launch<Space>(state, "kohort::messages", departure, LaunchedLetters{static_cast<int>(letters.size())},
                LaunchedLetters::team_size(letters.size()));
}

template <class B>
void locate([[maybe_unused]] Letter& letter) {
  if constexpr (!on_host<B>) letter.launch = &launch_letters<typename B::execution_space>;
}

}  // namespace kohort::detail
