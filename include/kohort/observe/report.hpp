#pragma once

// Puts faults into words.

#include <fmt/format.h>

#include <kohort/core/fault.hpp>
#include <kohort/core/shape.hpp>
#include <kohort/select/names.hpp>
#include <string>
#include <string_view>

namespace kohort::detail {

KOHORT_LAZY
const char* op_code_name(const Signature& signature) {
  static constexpr const char* own[] = {"send/recv",
                                        "allocate",
                                        "free",
                                        "open_port",
                                        "close_port",
                                        "split",
                                        "suspend",
                                        "resume",
                                        "quantized_all_reduce",
                                        "quantized_reduce_scatter",
                                        "tiled call",
                                        "linear_all_reduce",
                                        "linear_reduce_scatter",
                                        "all_gather_linear",
                                        "all_gather_linear_reduce_scatter",
                                        "add and norm",
                                        "dispatch",
                                        "combine",
                                        "open_league",
                                        "sync",
                                        "parallel_for",
                                        "grid_halo",
                                        "index_halo",
                                        "update_ghosts",
                                        "reduce_ghosts",
                                        "migrate",
                                        "linear",
                                        "linear_all_to_all",
                                        "all_to_all_linear"};
  const auto op_code = static_cast<std::size_t>(signature.get(Signature::op_code()));
  if (op_code < collective_count) return name_of(static_cast<Collective>(op_code));
  const std::size_t index = op_code - static_cast<std::size_t>(OpCode::message);
  return index < std::size(own) ? own[index] : "an unknown call";
}

KOHORT_LAZY
std::string type_name(const Signature& signature) {
  const std::uint64_t bytes = signature.get(Signature::type_bytes());
  switch (static_cast<TypeKind>(signature.get(Signature::type_kind()))) {
    case TypeKind::none: return "none";
    case TypeKind::boolean: return "bool";
    case TypeKind::signed_integer: return fmt::format("int{}", 8 * bytes);
    case TypeKind::unsigned_integer: return fmt::format("uint{}", 8 * bytes);
    case TypeKind::floating: return bytes == 4 ? "float" : bytes == 8 ? "double" : "long double";
    case TypeKind::half: return "Half";
    case TypeKind::bfloat16: return "BFloat16";
    case TypeKind::e4m3: return "Float8E4M3";
    case TypeKind::e5m2: return "Float8E5M2";
    case TypeKind::e8m0: return "Float8E8M0";
    case TypeKind::hifloat8: return "HiFloat8";
    case TypeKind::complex:
      return bytes == 8 ? "complex<float>" : bytes == 16 ? "complex<double>" : "complex<long double>";
    case TypeKind::exact_sum: return "ExactSum";
    default: return fmt::format("a struct of {} bytes", bytes);
  }
}

KOHORT_LAZY
std::string reduction_name(const Signature& signature) {
  static constexpr const char* names[] = {"none",        "sum",        "product",     "min",     "max",    "average",
                                          "logical_and", "logical_or", "logical_xor", "bit_and", "bit_or", "bit_xor",
                                          "min_loc",     "max_loc",    "a functor",   "unknown"};
  const char* name = names[signature.get(Signature::reduction())];
  return signature.get(Signature::ordered()) != 0 ? fmt::format("ordered({})", name) : name;
}

KOHORT_LAZY
std::string policy_name(const Signature& signature) {
  static constexpr const char* engines[] = {"", " in a kernel", " on mpi", " on a user's engine"};
  std::string name = fmt::format("a user's algorithm ({:x})", signature.get(Signature::algorithm()));
  for (const Listing& listing : catalogue)
    if (Signature().set(Signature::algorithm(), hash_of(listing.name)).get(Signature::algorithm()) ==
        signature.get(Signature::algorithm()))
      name = listing.name;
  if (const std::uint64_t variant = signature.get(Signature::variant()))
    name += fmt::format(" (parts and topology {:x})", variant);
  return name + engines[signature.get(Signature::engine())];
}

KOHORT_LAZY
std::string describe_disagreement(const Fault& f) {
  const auto differ = [&](Signature::Field field) { return f.mine.get(field) != f.theirs.get(field); };
  const auto on = [&](const char* field, auto value_of) {
    return fmt::format("ranks disagree on the {}: rank {} has {}, rank {} has {}", field, f.rank, value_of(f.mine),
                       f.peer, value_of(f.theirs));
  };
  const auto number = [](Signature::Field field) { return [field](const Signature& s) { return s.get(field); }; };
  if (differ(Signature::refused())) {
    const bool we_did = f.mine.get(Signature::refused()) != 0;
    const OpCode refused = op_code_in(we_did ? f.mine : f.theirs);
    const bool halo = refused == OpCode::update_ghosts || refused == OpCode::reduce_ghosts;
    return fmt::format("rank {} refused this call for {}, and rank {} made it", we_did ? f.rank : f.peer,
                       halo ? "a field whose extents do not fit the halo" : "its arguments", we_did ? f.peer : f.rank);
  }
  if (differ(Signature::op_code())) return on("collective", op_code_name<>);
  const std::uint64_t op_code = f.mine.get(Signature::op_code());
  if (op_code_in(f.mine) == OpCode::message && key_in(f.mine) != key_in(f.theirs))
    return on("key", [](const Signature& s) { return key_in(s) == no_key ? "none" : fmt::format("{}", key_in(s)); });
  if (differ(Signature::block_order()))
    return on("layout of Views along an axis", [](const Signature& s) {
      static constexpr const char* orders[] = {"no such Views", "one that is not LayoutLeft", "LayoutLeft", "unknown"};
      return orders[s.get(Signature::block_order())];
    });
  if (differ(Signature::root()) && op_code >= collective_count)
    return fmt::format("ranks disagree on the shapes: those of rank {} and rank {} differ", f.rank, f.peer);
  if (differ(Signature::type_kind()) || differ(Signature::type_bytes())) return on("type", type_name<>);
  if (differ(Signature::count())) return on("count", number(Signature::count()));
  if (differ(Signature::counts()) && f.mine.get(Signature::block_order()) != 0)
    return fmt::format("ranks disagree on the shapes of the blocks: those of rank {} and rank {} differ", f.rank,
                       f.peer);
  if (differ(Signature::counts()) && (op_code >= collective_count || !form_of(static_cast<Collective>(op_code)).uneven))
    return fmt::format("ranks disagree on the {}: those of rank {} and rank {} differ",
                       op_code >= collective_count ? "shapes or types" : "compression settings", f.rank, f.peer);
  if (differ(Signature::counts()))
    return fmt::format("ranks disagree on the counts: those of rank {} and rank {} differ, though both add up to {}",
                       f.rank, f.peer, f.mine.get(Signature::count()));
  if (differ(Signature::reduction()) || differ(Signature::ordered())) return on("reduction", reduction_name<>);
  if (differ(Signature::root())) return on("root", number(Signature::root()));
  return on("policy", policy_name<>);
}

KOHORT_LAZY
std::string describe_timeout(const Fault& f) {
  std::string text = fmt::format("rank {} timed out after {:g} s waiting for rank {}", f.rank,
                                 static_cast<double>(f.expected) / 1e9, f.peer);
  for (int i = 0; i < lesser(f.absent_count, int{Fault::max_absent}); ++i) {
    const Fault::Absent& absent = f.absent[i];
    text += fmt::format("{} rank {} ({})", i == 0 ? "; not arrived:" : ",", absent.rank,
                        absent.last_call == 0
                            ? "no call yet"
                            : fmt::format("last call {}, {}", absent.last_call, op_code_name(absent.last)));
  }
  if (f.absent_count > Fault::max_absent) text += fmt::format(" and {} more", f.absent_count - Fault::max_absent);
  if (f.theirs.get(Signature::refused()) != 0)
    text += fmt::format("; rank {} has refused a send or a receive at some time, which may be the cause", f.peer);
  if (f.found != 0)
    text += fmt::format("; team {} of rank {} is in a call, but team {} talks only to team {}", f.found - 1, f.peer,
                        f.team, f.team);
  return text;
}

/// A refusal's reason, in which {0} is the number expected and {1} the number found.
KOHORT_LAZY
const char* refusal_text(Cause cause) {
  switch (cause) {
    case Cause::bad_root: return "the root is {1}, and there are {0} ranks";
    case Cause::bad_peer: return "the peer is {1}, and there are {0} ranks";
    case Cause::input_size: return "the input has {1} elements, and should have {0}";
    case Cause::output_size: return "the output has {1} elements, and should have {0}";
    case Cause::indivisible: return "the buffer's {1} elements do not divide among {0} ranks";
    case Cause::shape: return "the extents do not fit: one is {1}, and should be {0}";
    case Cause::overlap: return "the buffers overlap, and are not exactly in place";
    case Cause::repeated_element: return "the strides of the output give several of its elements one address";
    case Cause::counts_size: return "there are {1} counts or displacements, and should be {0}";
    case Cause::counts_exceed: return "the block of rank {1} does not lie within the buffer's {0} elements";
    case Cause::blocks_overlap: return "the output blocks of rank {0} and rank {1} overlap";
    case Cause::element_too_large: return "an element of {1} bytes does not fit a slot of {0}; raise staging_bytes";
    case Cause::scratch_too_small: return "the algorithm needs {1} bytes of scratch, and has {0}; raise staging_bytes";
    case Cause::unordered_algorithm:
      return "the reduction is ordered, and the chosen algorithm does not fold in rank order";
    case Cause::unsupported_collective: return "the selector chose an algorithm that lacks this collective";
    case Cause::bad_topology: return "the topology does not fit {0} ranks, or does not name each once";
    case Cause::bad_league: return "team {1} made a call on a port opened for {0} teams";
    case Cause::unmatched_self:
      return "a message to this rank itself has no receive of the same size, type and key in its batch, or the reverse";
    case Cause::not_allocated: return "the View did not come from this communicator's allocate, or has been freed";
    case Cause::axes: return "the extents do not fit: one View has {0} axes, and the other {1}";
    case Cause::own_count: return "it sends itself {0} elements, and expects {1}";
    case Cause::in_use: return "a send or a receive on that memory has not ended";
    case Cause::bad_port:
      return "a port needs at least one team and a team size of 0 or more, and can be closed once, by its communicator";
    case Cause::port_engine: return "the policy pins an engine that the port was not opened with";
    case Cause::not_shared: return "engine::Shared is pinned, and some ranks share no memory";
    case Cause::no_mpi: return "the engine needs MPI, and the communicator did not come from kohort::mpi::connect";
    case Cause::not_attached: return "the policy's engine has not been attached to the communicator";
    case Cause::odd_depth: return "K, and each group along it, must be even for a weight of Int4Pair; one is {0}";
    case Cause::odd_width: return "a gated epilogue takes columns in pairs, and the weight has {0}";
    case Cause::bad_starts: return "the groups' starts must not fall, or pass the {0} rows; one is {1}";
    case Cause::bad_group: return "{1} scales do not cut an axis of {0} into equal groups";
    case Cause::bad_expert: return "a token of rank {2} names expert {1}, and there are {0} experts";
    case Cause::buffer_full: return "{1} rows are to arrive at rank {2}, whose buffer holds {0}";
    case Cause::bad_tile: return "the least tile has {1} bytes, and there is room for {0}";
    case Cause::bad_routing: return "the routing does not come from a dispatch that succeeded with these ranks";
    case Cause::mixed_memory: return "some of its buffers are on the host, and some on the device";
    case Cause::long_batch: return "a batch on device Views has {1} parts, and can have {0}";
    case Cause::foreign_placement:
      return "a device cannot read the tables of a Placement, nor the host and a device one ring order; use "
             "Options::hosts, a Grid or a port";
    case Cause::bad_axis: return "the axis is {1}, and the View has {0}";
    case Cause::indivisible_axis: return "the peer axis has {1} entries, which do not divide among {0} ranks";
    case Cause::block_shape:
      return "the blocks differ in shape: on one axis the input's have {0} entries, and the output's {1}";
    case Cause::different_axes:
      return "with counts the peer axis must be the same in both Views, and it is {0} in the input and {1} in the "
             "output";
    case Cause::partial_slice:
      return "an entry of the peer axis has {0} elements, and a count or displacement of {1} is no multiple of that";
    case Cause::repeated_key: return "two parts for rank {0} have the key {1}";
    case Cause::field_extent: return "a field's extent on axis {2} is {1}, and the halo needs {0}";
    case Cause::field_short: return "a field has {1} entries, and the halo names entry {0}";
    case Cause::foreign_halo: return "the halo is empty, or was made for other ranks";
    case Cause::bad_destination: return "item {0} of rank {2} has the destination {1}, which is no rank";
    case Cause::destinations_size: return "rank {2} has {0} items and {1} destinations";
    case Cause::inbox_full: return "the inbox of rank {2} holds {0} items, and needs room for {1}";
    case Cause::item_size: return "an item of rank {2} has {0} elements, and a place in its inbox {1}";
    case Cause::too_many_items: return "rank {2} has {1} items, and can have {0}";
    case Cause::league_size: return "the kernel has {1} teams, and the league was opened for {0}";
    case Cause::team_size: return "a team has {1} threads, and with more than {0} not all teams run at once";
    case Cause::nested:
      return "it was made inside the work of another call on the same communicator or team, or in a request's "
             "reduction";
    case Cause::suspended: return "the communicator is suspended";
    default: return nullptr;
  }
}

KOHORT_LAZY
std::string describe_shape(const Shape& shape) {
  std::string text;
  for (int axis = 0; axis < shape.axes; ++axis) {
    const bool cut = shape.extent[axis] == Shape::largest_packed(shape.axes);
    text += fmt::format("{}{}{}", axis > 0 ? ", " : "", shape.extent[axis], cut ? " or more" : "");
  }
  return "[" + text + "]";
}

/// `expected` and `found` are those of a `wrong_shape` refusal.
KOHORT_LAZY
std::string describe_wrong_shape(std::uint64_t expected, std::uint64_t found) {
  static constexpr const char* roles[] = {"the input",
                                          "the output",
                                          "the scales",
                                          "the offsets",
                                          "the weight",
                                          "the bias",
                                          "the residual",
                                          "gamma",
                                          "the gathered input",
                                          "the sum",
                                          "the expert indices",
                                          "the token weights",
                                          "the row scales",
                                          "the normalised output",
                                          "beta",
                                          "the quantized output",
                                          "the groups' starts"};
  return fmt::format("the shape of {} is {}, and should be {}", roles[static_cast<int>(Shape::role_in(expected))],
                     describe_shape(Shape::unpack(found)), describe_shape(Shape::unpack(expected)));
}

KOHORT_LAZY
std::string describe_refusal(const ArgumentError& refusal) {
  if (refusal.cause == Cause::wrong_shape) return describe_wrong_shape(refusal.expected, refusal.found);
  if (refusal.cause == Cause::element_too_large && refusal.found > largest_slot)
    return fmt::format(
        "an element of {} bytes is larger than any slot, which holds at most {}; reduce an array of smaller ones",
        refusal.found, largest_slot);
  const bool ranked = std::string_view(refusal_text(refusal.cause)).find("{2}") != std::string_view::npos;
  const std::uint64_t rank = ranked ? refusal.expected >> ArgumentError::rank_shift : 0;
  return fmt::format(fmt::runtime(refusal_text(refusal.cause)),
                     static_cast<std::int64_t>(refusal.expected - (rank << ArgumentError::rank_shift)),
                     static_cast<std::int64_t>(refusal.found), rank);
}

KOHORT_LAZY
std::string describe_cause(const Fault& f) {
  if (f.cause == Cause::wrong_shape || refusal_text(f.cause) != nullptr)
    return fmt::format("rank {} refused it: {}", f.rank, describe_refusal({f.cause, f.expected, f.found}));
  const std::uint64_t unit =
      f.mine.get(Signature::reduction()) != 0 ? 1 : greater<std::uint64_t>(f.mine.get(Signature::type_bytes()), 1);
  switch (f.cause) {
    case Cause::signature: return describe_disagreement(f);
    case Cause::length:
      return fmt::format("ranks disagree on the count: rank {} expects {}, rank {} sends {}", f.rank, f.expected / unit,
                         f.peer, f.found / unit);
    case Cause::skipped:
      return fmt::format("rank {} went past this call without its part in it for rank {}", f.peer, f.rank);
    case Cause::stale:
      return fmt::format("rank {} sent a message in call {} ({}) that rank {} did not expect", f.peer, f.found,
                         op_code_name(f.theirs), f.rank);
    case Cause::left: return fmt::format("rank {} has destroyed its communicator", f.peer);
    case Cause::died: return fmt::format("rank {} has exited or been killed", f.peer);
    case Cause::timeout: return describe_timeout(f);
    case Cause::team_missing:
      return fmt::format("rank {} timed out after {:g} s waiting for team {} of its league", f.rank,
                         static_cast<double>(f.expected) / 1e9, f.found);
    case Cause::teams_disagree:
      return fmt::format("the teams of rank {} disagree: team 0 is in {}, and team {} in {}", f.rank,
                         op_code_name(f.mine), f.found, op_code_name(f.theirs));
    case Cause::partial_team:
      return fmt::format(
          "only {} of a team's {} threads made the call on rank {}; all must, and not inside Kokkos::single or a "
          "nested range",
          f.found, f.expected, f.rank);
    case Cause::team_buffers:
      return fmt::format(
          "a team's threads on rank {} gave different outputs; all must give the same, not one on its own stack or "
          "from a nested range",
          f.rank);
    case Cause::aborted: return fmt::format("rank {} aborted the communicator", f.rank);
    case Cause::in_shrink:
      return fmt::format("rank {} waits in shrink, on a communicator that this one was split from", f.peer);
    case Cause::bad_step:
      return fmt::format("the algorithm gave rank {} a step outside its group or its buffers; try kohort::check",
                         f.rank);
    default: return fmt::format("the engine failed on rank {}", f.rank);
  }
}

KOHORT_LAZY
Error error_of(const Fault& f, std::string_view communicator) {
  std::string where;
  if (f.call != 0) where += fmt::format(", call {}", f.call);
  if (f.team >= 0) where += fmt::format(", team {}", f.team);
  if (!communicator.empty()) where += fmt::format(", on \"{}\"", communicator);
  const bool in_call = f.call != 0 || f.mine.get(Signature::op_code()) != 0;
  if (!in_call) return {code_of(f.cause), describe_cause(f) + where};
  return {code_of(f.cause), fmt::format("{}{}: {}", op_code_name(f.mine), where, describe_cause(f))};
}

}  // namespace kohort::detail
