#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <kohort/communicator/communicator.hpp>
#include <string>
#include <vector>

namespace kohort {

/// What a call would run, and why.
struct Explanation {
  Query query;
  std::string algorithm;
  std::string engine;
  std::string reason;
  /// The cost model's seconds for each built-in algorithm that could run the call, cheapest first.
  std::vector<std::pair<std::string, double>> estimates;

  KOHORT_LAZY
  [[nodiscard]] std::string to_string() const {
    std::string text = fmt::format("{} of {} bytes on {} ranks: {} over {}, because {}", name_of(query.collective),
                                   query.bytes, query.ranks, algorithm, engine, reason);
    for (const auto& [name, seconds] : estimates) text += fmt::format("\n  {:<20}{:12.2f} us", name, seconds * 1e6);
    return text;
  }
};

namespace detail {

template <class... As>
std::vector<std::pair<std::string, double>> estimates_of(Candidates<As...>, const Query& query) {
  const Estimate estimate(query);
  std::vector<std::pair<std::string, double>> all{{As::name, estimate.of(As{})}...};
  // With no groups, a composition is just one of the others.
  if (query.groups == 1) all.resize(CheapestFlat::Candidates::size);
  std::erase_if(all, [](const auto& entry) { return entry.second >= infinite_cost; });
  // Equals keep their order. With libstdc++ 12, std::stable_sort makes clang warn.
  const auto cheaper = [](const auto& a, const auto& b) { return a.second < b.second; };
  for (auto next = all.begin(); next != all.end(); ++next)
    std::rotate(std::upper_bound(all.begin(), next, *next, cheaper), next, next + 1);
  return all;
}

template <class A>
std::string reason_for(const Query& query, const std::string& chosen, bool pinned) {
  if (!Selector<A>) return "the policy pins it";
  if (!std::same_as<A, algorithm::Automatic>) return "the policy's selector chose it";
  if (query.requested == requested_direct || (query.requested >= 0 && chosen == catalogue[query.requested].name))
    return pinned ? "KOHORT_ALGORITHM or Options::algorithm asks for it" : "the tuning table has it";
  if (form_of(query.collective).uneven) return "selectors do not see counts, and a direct exchange suits any";
  if (is_obvious(query.ranks, query.networked)) return "a few ranks do best to exchange directly";
  if (query.ordered) return "it is the cheapest that keeps rank order";
  if (goes_by_count(query))
    return fmt::format(
        "the ranks are in {} cache or NUMA domains, and it is the cheapest of those that send fewest "
        "cache lines between them",
        query.groups);
  if (wastes_lines<algorithm::OneShot>(query))
    return "one shot would move too many cache lines, and the cost model finds it cheapest of the rest";
  return "the cost model finds it cheapest";
}

}  // namespace detail

/// For a host call with `bytes` in each rank's block, or in the whole buffer if the collective has no blocks.
/// The buffers are taken to be in the memory of the communicator's space. It is not collective.
template <class Space, CollectiveTag Tag, AnyPolicy P = Policy<>>
  requires detail::serves<typename detail::PolicyOf<P>::Algorithm, Tag>
[[nodiscard]] Explanation explain(const Communicator<Space>& comm, Tag, std::size_t bytes, P policy = {},
                                  bool ordered = false) {
  detail::State& state = detail::Access::state(comm);
  detail::ArgumentError refusal;
  const detail::Channel& channel = detail::channel_for<detail::EngineOf<P>>(state, refusal);
  detail::Operation op;
  op.collective = Tag::id;
  op.delegated = false;
  op.in.set_flat(nullptr, 0, 1);
  op.call = detail::even_call(Tag::id, Group{state.rank, state.size}, bytes, 0);
  if (!refusal)
    refusal = detail::choose<Tag>(op, channel, detail::as_policy(policy), ordered, false, false, !state.on_gpu);
  if (refusal) throw state.rejection(detail::signature_of(detail::op_code_of(Tag::id)), refusal);

  const bool mixed = state.crowd > 1 && channel.settings.engine == detail::EngineKind::automatic;
  Explanation result{op.query,
                     op.algorithm_name,
                     channel.settings.engine == detail::EngineKind::user ? "the attached engine"
                     : !op.query.networked                               ? "shared"
                     : mixed                                             ? "shared and mpi"
                                                                         : "mpi",
                     detail::reason_for<typename detail::PolicyOf<P>::Algorithm>(
                         op.query, op.algorithm_name, state.settings.requested[static_cast<int>(Tag::id)].call >= 0),
                     {}};
  if (op.delegated) result.reason = "a setting or the tuning table asks for MPI's own collective";
  else if (channel.endpoint.collectives != nullptr &&
           state.settings.requested[static_cast<int>(Tag::id)].call == detail::requested_mpi)
    result.reason += "; MPI's own collective takes the calls that it can";
  if (!state.fallback.empty()) result.reason += "; the engine fell back to mpi because " + state.fallback;
  if (!state.port_fallback.empty()) result.reason += "; a port fell back to the proxy because " + state.port_fallback;
  if (!detail::form_of(Tag::id).uneven)
    result.estimates = detail::estimates_of(algorithm::Automatic::Candidates{}, op.query);
  return result;
}

}  // namespace kohort
