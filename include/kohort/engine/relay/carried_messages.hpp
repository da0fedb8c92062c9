#pragma once

// Long messages over a transport that takes them. The parts go in order, a few at a time, and then an empty seal.
//
// A transport may be unable to take a send back. A sender that has failed and reused its memory could then still have
// it read, by a peer that came late. So it sends the seal only once every part has gone, and the receiver gives out no
// message's last piece before that.

#include <array>
#include <kohort/engine/endpoint.hpp>
#include <kohort/engine/engine.hpp>
#include <kohort/engine/relay/long_messages.hpp>
#include <memory>
#include <vector>

namespace kohort::detail {

/// A transport whose messages may be of any length that an `int` holds. `withdraw` asks for an operation to end early,
/// and leaves its ticket valid.
template <class T>
concept LongTransport = Transport<T> && requires(T& transport, typename T::Ticket& ticket) {
  transport.withdraw(ticket);
  { transport.is_usable() } -> std::same_as<bool>;
};

template <LongTransport T>
class CarriedMessages final : public LongMessages {
 public:
  /// It uses a tag for each lane, from `first_tag` on.
  CarriedMessages(T& transport, int first_tag) : transport_(transport), first_tag_(first_tag) {}

  [[nodiscard]] bool is_worthwhile() const override { return rest_until_ == 0 || now() >= rest_until_; }

  void send(int lane, int peer, std::span<const std::byte> message, std::size_t part_bytes) override {
    // A peer that is resting sends nothing to judge by, so the last verdict stands once it has had a sample of its own.
    if (rest_until_ != 0 && ++probes_ == sample_messages) rest();
    // The transport only reads it.
    start({.lane = lane, .peer = peer, .sending = true, .bytes = message.size(), .part_bytes = part_bytes},
          const_cast<std::byte*>(message.data()));
  }

  [[nodiscard]] bool is_sending(int lane, int peer) const override { return flow(lane, peer, true) != nullptr; }

  bool finish_sending(int lane, int peer) override {
    Flow* const out = flow(lane, peer, true);
    if (recalled_ || (out != nullptr && !out->is_sealed())) return false;
    if (out != nullptr) end(*out);
    return true;
  }

  void receive(int lane, int peer, std::size_t bytes, std::size_t part_bytes, std::byte* destination) override {
    if (flow(lane, peer, false) == nullptr)
      start({.lane = lane, .peer = peer, .sending = false, .bytes = bytes, .part_bytes = part_bytes}, destination);
  }

  [[nodiscard]] const std::byte* find(int lane, int peer, const Piece& piece) override {
    if (recalled_) return nullptr;
    const Flow& in = *flow(lane, peer, false);
    const std::size_t part = piece.offset / in.part_bytes;
    if (in.ended <= part || (piece.offset + piece.bytes == in.bytes && !in.is_sealed())) return nullptr;
    return in.part(part).data() + piece.offset % in.part_bytes;
  }

  void release(int lane, int peer, const Piece& piece) override {
    if (recalled_) return;
    Flow& in = *flow(lane, peer, false);
    if (piece.offset + piece.bytes == in.bytes) {
      note_arrival(in.bytes, now() - in.began);
      return end(in);
    }
    in.released = (piece.offset + piece.bytes) / in.part_bytes;
    issue(in);
  }

  /// True if a part has ended.
  bool advance() {
    bool moved = false;
    for (std::size_t i = 0; i < active_; ++i) {
      Flow& one = *flows_[i];
      // A transport may copy a part as it is asked for. Going on with one receive would leave this rank's sends to run
      // dry.
      const std::size_t end = one.sending ? one.issued : lesser(one.issued, one.ended + 1);
      const std::size_t before = one.ended;
      while (one.ended < end && transport_.done(one.ticket(one.ended))) ++one.ended;
      moved = moved || one.ended != before;
      issue(one);
    }
    return moved;
  }

  /// A send that no peer has asked for never ends, so those get only a short while.
  void recall(Nanoseconds timeout) noexcept override {
    if (active_ == 0 || !transport_.is_usable()) return;
    recalled_ = true;
    try {
      for_each_ticket([&](const Flow& one, Ticket& ticket) {
        if (!one.sending) transport_.withdraw(ticket);
      });
      for (Nanoseconds moved = now();; stand_aside(now() - moved)) {
        if (advance()) moved = now();
        bool waits = false;
        for_each_ticket([&, waited = now() - moved](const Flow& one, const Ticket&) {
          waits = waits || waited < patience || (!one.sending && !one.staging && (timeout == 0 || waited < timeout));
        });
        if (!waits) break;
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the communicator has failed already
    }
    cancel();
  }

  /// Abandons all operations. Staging memory that the transport may still write is never freed.
  void cancel() noexcept {
    for_each_ticket([&](Flow& one, Ticket& ticket) {
      if (!transport_.cancel(ticket)) static_cast<void>(one.staging.release());  // NOLINT(*-unused-return-value)
    });
    while (active_ > 0) end(*flows_[0]);
  }

  void discard() override { idle_staging_.clear(); }

 private:
  using Ticket = typename T::Ticket;
  static constexpr std::size_t window = 4;
  static constexpr std::size_t staged_parts = 2;
  static constexpr int sample_messages = 4;
  static constexpr Nanoseconds patience = 100 * millisecond;

  /// One message in one direction. The counts are of parts, of which the seal is one more.
  struct Course {
    int lane = 0;
    int peer = 0;
    bool sending = false;
    std::size_t bytes = 0;
    std::size_t part_bytes = 0;
    std::size_t issued = 0;
    std::size_t ended = 0;
    std::size_t released = 0;
  };

  struct Flow : Course {
    Nanoseconds began = 0;
    std::size_t parts = 0;
    std::size_t place = 0;      ///< In `flows_`.
    std::byte* data = nullptr;  ///< Null if it is staged.
    std::array<Ticket, window> tickets{};
    std::unique_ptr<Segment> staging;

    [[nodiscard]] bool is_sealed() const { return this->ended > parts; }
    [[nodiscard]] Ticket& ticket(std::size_t index) { return tickets[index % window]; }
    [[nodiscard]] std::span<std::byte> part(std::size_t index) const {
      if (index == parts) return {};
      const std::size_t offset = index * this->part_bytes;
      return {data != nullptr ? data + offset : staging->data() + index % staged_parts * this->part_bytes,
              lesser(this->part_bytes, this->bytes - offset)};
    }
  };

  static std::size_t key(int lane, int peer, bool sending) {
    return (static_cast<std::size_t>(peer) * lanes + lane) * 2 + (sending ? 1 : 0);
  }

  [[nodiscard]] Flow* flow(int lane, int peer, bool sending) const {
    const std::size_t index = key(lane, peer, sending);
    return index < by_key_.size() ? by_key_[index] : nullptr;
  }

  void start(const Course& course, std::byte* data) {
    const std::size_t index = key(course.lane, course.peer, course.sending);
    if (index >= by_key_.size()) by_key_.resize(index + 1);
    if (active_ == flows_.size()) flows_.push_back(std::make_unique<Flow>());
    Flow& one = *flows_[active_];
    if (data == nullptr) {
      idle_staging_.reserve(flows_.size());  // so that `end` takes no memory
      if (idle_staging_.empty())
        idle_staging_.push_back(std::make_unique<Segment>(Descriptor(), staged_parts * longest_part));
      one.staging = std::move(idle_staging_.back());
      idle_staging_.pop_back();
    }
    static_cast<Course&>(one) = course;
    one.parts = divide_up(course.bytes, course.part_bytes);
    one.place = active_++;
    one.data = data;
    if (!course.sending) one.began = now();
    by_key_[index] = &one;
    issue(one);
  }

  void end(Flow& one) {
    if (one.staging) idle_staging_.push_back(std::move(one.staging));
    by_key_[key(one.lane, one.peer, one.sending)] = nullptr;
    flows_[--active_]->place = one.place;
    std::swap(flows_[one.place], flows_[active_]);
  }

  /// On a slow link copies cost nothing, and a large part's handshake queues behind the data that goes the other way.
  /// Pieces need none. So where a few messages took over 2 ns a byte, this rank sends pieces for a hundred times as
  /// long.
  void note_arrival(std::size_t bytes, Nanoseconds took) {
    sample_.bytes += bytes;
    sample_.time += took;
    if (++sample_.messages < sample_messages) return;
    rest_time_ = lesser(100 * sample_.time, 60 * second);
    if (sample_.time > 2 * sample_.bytes) rest();
    else rest_until_ = 0;
    sample_ = {};
  }

  void rest() {
    rest_until_ = now() + rest_time_;
    probes_ = 0;
  }

  void issue(Flow& one) {
    for (; !recalled_ && one.issued <= one.parts && one.issued < one.ended + window; ++one.issued) {
      const bool seal = one.issued == one.parts;
      if (seal ? one.sending && one.ended < one.parts
               : one.data == nullptr && one.issued >= one.released + staged_parts)
        return;
      const int tag = first_tag_ + one.lane;
      one.ticket(one.issued) = one.sending ? transport_.send(one.peer, tag, one.part(one.issued))
                                           : transport_.receive(one.peer, tag, one.part(one.issued));
    }
  }

  template <std::invocable<Flow&, Ticket&> Visit>
  void for_each_ticket(const Visit& visit) {
    for (std::size_t i = 0; i < active_; ++i)
      for (std::size_t part = flows_[i]->ended; part < flows_[i]->issued; ++part)
        visit(*flows_[i], flows_[i]->ticket(part));
  }

  T& transport_;
  int first_tag_;
  std::vector<std::unique_ptr<Flow>> flows_;  ///< The active ones come first.
  std::size_t active_ = 0;
  std::vector<std::unique_ptr<Segment>> idle_staging_;
  std::vector<Flow*> by_key_;
  struct Sample {
    std::size_t bytes = 0;
    Nanoseconds time = 0;
    int messages = 0;
  };
  Sample sample_;
  Nanoseconds rest_time_ = 0;
  Nanoseconds rest_until_ = 0;  ///< 0 unless the last sample was slow.
  int probes_ = 0;              ///< Messages sent since the rest ended.
  bool recalled_ = false;
};

}  // namespace kohort::detail
