#pragma once

// What is worked out once for a channel, so that its calls need not.

#include <kohort/call/channel.hpp>
#include <kohort/select/automatic.hpp>
#include <kohort/state/membership.hpp>

namespace kohort::detail {

/// The settings that all of a communicator's have.
KOHORT_LAZY
ChannelModel model_channel(const Membership& members, const Conditions& conditions, bool spins) {
  ChannelModel channel{};
  // Spinning lasts some tens of microseconds. Where threads outnumber cores, it only delays the peer.
  channel.endpoint = {
      .rank = members.rank, .size = members.size, .spins = spins ? 768U : 0U, .locals = &members.locals};
  CallSettings& settings = channel.settings;
  settings.tiers = &members.tiers;
  settings.conditions = conditions;
  settings.conditions.ordered = members.settings.options.ordered;
  settings.conditions.machine = members.settings.machine();
  settings.check = members.settings.options.check;
  settings.refusals_take_turns = members.settings.options.refusals_take_turns.value_or(false);
  return channel;
}

/// Call again after anything that the settings depend on has changed.
KOHORT_LAZY
void refresh_settings(Channel& channel, const Membership& members, bool on_gpu) {
  CallSettings& settings = channel.settings;
  const bool on_host = channel.endpoint.team < 0;
  const bool own_engine = settings.engine == EngineKind::automatic;
  settings.observed = members.observed && !channel.endpoint.launched && (on_host || !on_gpu);
  settings.requested = on_host ? members.settings.requested.data() : nullptr;
  const bool watched = settings.check || members.observed || (members.profiled && on_host);
  // A GPU's one piece is packets.
  const std::size_t longest =
      lesser(channel.endpoint.slot_bytes, on_gpu && !on_host ? short_message_bytes : ~std::size_t{0});
  settings.short_below = own_engine && !watched && !channel.suspended ? longest + 1 : 0;
  // A table is measured on host buffers, with ranks of a host sharing memory.
  const bool tuned = on_host && !on_gpu && own_engine && !settings.conditions.groups_networked;
  settings.tuning = tuned ? members.settings.tuning.for_layout(members.size, members.placement->hosts()) : Tuning{};
  const int ranks = members.size;
  const bool networked = settings.conditions.networked;
  const std::size_t usual = is_obvious(ranks, networked) ? algorithm::Direct::one_shot_below(ranks, networked) : 0;
  for (int c = 0; c < collective_count; ++c) {
    const auto collective = static_cast<Collective>(c);
    const int named = on_host ? members.settings.requested[c].call : -1;
    const int asked = named == requested_mpi ? -1 : named;
    settings.obvious_below[c] = asked < 0    ? settings.tuning.first_candidate_below(collective, usual)
                                : asked == 0 ? ~std::size_t{0}
                                             : 0;
    if (!on_host)
      settings.one_shot_below[c] = one_shot_below(
          {.collective = collective, .ranks = ranks, .networked = networked, .machine = members.settings.machine()});
  }
}

}  // namespace kohort::detail
