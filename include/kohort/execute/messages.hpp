#pragma once

// Point-to-point messages. Each is a step of its own on the message lane, and all those of a batch progress
// independently, so their order cannot deadlock.

#include <kohort/core/buffer.hpp>
#include <kohort/execute/execution.hpp>
#include <span>

namespace kohort {

/// A peer to which nothing is sent and from which nothing is received, for the edges of a domain.
inline constexpr int no_rank = -0x7FFFFFFF;

namespace detail {

template <class Element>
KOHORT_INLINE Signature message_signature(std::size_t count) {
  static_assert(Transferable<Element>, "kohort: elements must be trivially copyable");
  return signature_of(Verb::message)
      .set(Signature::count(), count)
      .set(Signature::type_kind(), kind_of<Element>())
      .set(Signature::type_bytes(), sizeof(Element));
}

/// A send, a receive, or both on one buffer.
struct Letter {
  Memory sent;
  Memory received;
  int to = no_rank;
  int from = no_rank;
  Signature signature;

  void (*launch)(State&, std::span<const Letter>) = nullptr;  ///< Set if the buffer is on a device.

  enum class Stage : std::uint8_t { waiting, running, done } stage = Stage::waiting;
  std::uint32_t tickets[2] = {};
  Step step;
  Transfer transfer;

  template <class B>
  KOKKOS_FUNCTION void address(const B& buffer, int to_rank, int from_rank) {
    describe(sent, buffer);
    received = sent;
    to = to_rank;
    from = from_rank;
    signature = message_signature<ElementOf<const B>>(sent.size);
  }
};

/// Checks a batch, and turns each pair of a send to this rank and its receive into one local copy.
KOHORT_OUTLINE Refusal check_letters(Letter* letters, int count, int rank, int ranks) {
  for (int i = 0; i < count; ++i) {
    const Letter& a = letters[i];
    const int peers[] = {a.to, a.from};
    for (const int peer : peers)
      if (peer != no_rank && (peer < 0 || peer >= ranks))
        return {Cause::bad_peer, static_cast<std::uint64_t>(ranks), static_cast<std::uint64_t>(std::int64_t{peer})};
    for (int j = 0; a.from != no_rank && j < count; ++j) {
      const Letter& b = letters[j];
      if (j != i &&
          ((b.to != no_rank && overlap(a.received, b.sent)) || (b.from != no_rank && overlap(a.received, b.received))))
        return {Cause::overlap};
    }
  }
  for (int i = 0; i < count; ++i) {
    Letter& a = letters[i];
    for (int j = 0; a.to == rank && a.from == no_rank && j < count; ++j) {
      Letter& b = letters[j];
      if (b.from != rank || b.to != no_rank) continue;
      if (!(a.signature == b.signature)) return {Cause::unmatched_self};
      a.received = b.received;
      a.from = rank;
      b.from = no_rank;
    }
  }
  for (int i = 0; i < count; ++i)
    if ((letters[i].to == rank) != (letters[i].from == rank)) return {Cause::unmatched_self};
  return {};
}

/// Runs a checked batch without blocking. Every thread of a crew has a copy of it and of the letters.
class Delivery {
 public:
  /// Takes the letters' places in line behind earlier messages to and from the same peers.
  KOHORT_OUTLINE Delivery(Station& station, Letter* letters, int count, Crew& crew)
      : station_(&station), letters_(letters), count_(count) {
    Channel& channel = station.channel;
    stamp_.signature.set(Signature::verb(), Verb::message);
    if (station.observed) began_ = now();
    for (int i = 0; i < count; ++i) {
      Letter& letter = letters[i];
      letter.stage = letter.to == no_rank && letter.from == no_rank ? Letter::Stage::done : Letter::Stage::waiting;
      if (letter.stage == Letter::Stage::done || !crew.leads()) continue;
      for (int side = 0; side < 2; ++side)
        if (Link* link = link_of(letter, side)) letter.tickets[side] = link->tickets_issued[side]++;
      count_up(channel.bytes, letter.sent.bytes());
    }
    if (crew.leads()) count_up(channel.messages, 1);
  }

  [[nodiscard]] KOKKOS_FUNCTION const Stamp& stamp() const { return stamp_; }

  KOHORT_OUTLINE Signal advance(Crew& crew) {
    Signal result;
    bool moved = false;
    for (int i = 0; i < count_; ++i) {
      if (letters_[i].stage == Letter::Stage::done) continue;
      const Signal signal = advance(crew, letters_[i]);
      if (signal.outcome == Outcome::failed) return signal;
      moved = moved || signal.outcome != Outcome::blocked;
      if (signal.outcome != Outcome::done && result.outcome == Outcome::done) result = {Outcome::blocked, signal.peer};
    }
    return {result.outcome == Outcome::blocked && moved ? Outcome::moved : result.outcome, result.peer};
  }

  KOKKOS_FUNCTION void conclude(bool /*succeeded*/) const {
#if !KOHORT_DEVICE_PASS
    const Channel& channel = station_->channel;
    if (station_->observed)
      channel.roster->services->observe(channel, count_ > 0 ? Stamp{0, letters_[0].signature} : stamp_, "direct",
                                        began_);
#endif
  }

 private:
  [[nodiscard]] KOKKOS_FUNCTION Link* link_of(const Letter& letter, int side) const {
    const int peer = side == 0 ? letter.to : letter.from;
    return peer == no_rank || peer == station_->channel.rank ? nullptr : &station_->channel.link(message_lane, peer);
  }

  KOKKOS_FUNCTION Signal advance(Crew& crew, Letter& letter) {
    const Channel& channel = station_->channel;
    const TypedHooks<Reducer<std::byte, NoReduction>> hooks{{&letter.sent, &letter.received}, {}};
    if (letter.stage == Letter::Stage::waiting) {
      const Signal turn = crew.agree([&]() -> Signal {
        for (int side = 0; side < 2; ++side)
          if (const Link* link = link_of(letter, side);
              link != nullptr && link->tickets_served[side] != letter.tickets[side])
            return {Outcome::blocked, side == 0 ? letter.to : letter.from};
        return {};
      });
      if (turn.outcome == Outcome::blocked) return turn;
      write_step(letter);
      letter.transfer.start(Courier(channel, message_lane, {0, letter.signature}), letter.step, hooks,
                            channel.slot_bytes);
      letter.stage = Letter::Stage::running;
    }
    const Signal signal = letter.transfer.advance(crew, hooks);
    if (signal.outcome != Outcome::done) return signal;
    letter.stage = Letter::Stage::done;
    for (int side = 0; side < 2 && crew.leads(); ++side)
      if (Link* link = link_of(letter, side)) ++link->tickets_served[side];
    return signal;
  }

  KOKKOS_FUNCTION void write_step(Letter& letter) const {
    const Group g{station_->channel.rank, station_->channel.size};
    Step& step = letter.step;
    step.to = letter.to != no_rank ? g.peer(letter.to) : Peers{};
    step.from = letter.from != no_rank ? g.peer(letter.from) : Peers{};
    step.send = blocks(Store::in, 1, letter.sent.bytes());
    step.with = letter.to == g.rank ? step.send : Chunks{};
    step.into = letter.from != no_rank ? blocks(Store::out, 1, letter.received.bytes()) : Chunks{};
  }

  Station* station_;
  Letter* letters_;
  int count_;
  Stamp stamp_;
  Nanoseconds began_ = 0;
};

template <class W>
KOHORT_OUTLINE bool deliver(Station& station, Letter* letters, int count, Crew& crew, const W& work) {
  Delivery delivery(station, letters, count, crew);
  const bool succeeded =
      drive(crew, station.channel, [&] { return delivery.advance(crew); }, [&] { return delivery.stamp(); }, work);
  if (crew.leads()) delivery.conclude(succeeded);
  return succeeded;
}

}  // namespace detail
}  // namespace kohort
