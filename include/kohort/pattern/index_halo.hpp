#pragma once

// The halo of an unstructured mesh or a sparse matrix, from a list of each rank's ghosts.

#include <kohort/collective/all_to_all.hpp>
#include <kohort/pattern/halo_builder.hpp>
#include <numeric>
#include <tuple>

namespace kohort {
namespace detail {

template <class B>
std::vector<std::int64_t> integers_on_host(const B& buffer) {
  if constexpr (Range<B>) {
    return {std::begin(buffer), std::end(buffer)};
  } else {
    static_assert(axes_of<B> == 1, "kohort: a halo's lists have one axis");
    const auto copy = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), buffer);
    std::vector<std::int64_t> numbers(size_of(copy));
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<std::int64_t>(copy(i));
    return numbers;
  }
}

/// Tells owners who mirrors them. Each step that can find a fault ends with all ranks hearing of it.
template <class Space>
class GhostLists {
 public:
  GhostLists(Communicator<Space>& comm, const Exchange& exchange, std::vector<std::int64_t> owners,
             std::vector<std::int64_t> there, std::vector<std::int64_t> here)
      : comm_(comm),
        state_(Access::state(comm)),
        exchange_(exchange),
        owners_(std::move(owners)),
        there_(std::move(there)),
        here_(std::move(here)) {}

  IndexHalo build() {
    agree([&] { check_ghosts(); });
    const std::vector<std::size_t> order = order_of_ghosts();
    std::vector<std::size_t> wanted(state_.size);
    std::vector<std::uint32_t> there;
    std::vector<std::uint32_t> here;
    for (const std::size_t ghost : order) {
      ++wanted[owners_[ghost]];
      there.push_back(static_cast<std::uint32_t>(there_[ghost]));
      here.push_back(static_cast<std::uint32_t>(here_[ghost]));
    }
    std::vector<std::size_t> served(state_.size);
    vote();
    all_to_all(comm_, wanted, served);
    std::vector<std::uint32_t> mirrored(std::reduce(served.begin(), served.end()));
    vote();
    all_to_all_v(comm_, there, wanted, mirrored, served);
    agree([&] { check_mirrored(mirrored); });

    HaloBuilder<1> builder(state_);
    add_layers(builder, builder.ghosts, wanted, there, here);
    add_layers(builder, builder.owned, served, mirrored, mirrored);
    std::size_t entries = 0;
    for (const auto* list : {&here, &mirrored})
      for (const std::uint32_t entry : *list) entries = greater(entries, std::size_t{entry} + 1);
    return builder.finish<true>(exchange_, OpCode::index_halo, {entries});
  }

 private:
  template <class... Args>
  [[noreturn]] static void refuse(fmt::format_string<Args...> format, Args&&... args) {
    throw std::invalid_argument(fmt::format(format, std::forward<Args>(args)...));
  }

  /// Comes just before a collective, so that nobody enters it while a rank has thrown.
  void vote() const { exchange_(nullptr, nullptr, 0); }

  void agree(const std::function<void()>& check) {
    attempt_together(exchange_, state_.size, "index_halo", check, ErrorCode::invalid_argument);
  }

  void check_ghosts() {
    constexpr std::int64_t last_entry = UINT32_MAX - 1;
    if (there_.size() != owners_.size() || here_.size() != owners_.size())
      refuse("the three lists have {}, {} and {} ghosts", owners_.size(), there_.size(), here_.size());
    for (std::size_t ghost = 0; ghost < owners_.size(); ++ghost) {
      if (owners_[ghost] < 0 || owners_[ghost] >= state_.size)
        refuse("ghost {} has the owner {}, and there are {} ranks", ghost, owners_[ghost], state_.size);
      for (const std::int64_t entry : {there_[ghost], here_[ghost]})
        if (entry < 0 || entry > last_entry)
          refuse("ghost {} has the index {}, which is out of the range 0 to {}", ghost, entry, last_entry);
    }
    places_ = here_;
    std::sort(places_.begin(), places_.end());
    if (const auto twice = std::adjacent_find(places_.begin(), places_.end()); twice != places_.end())
      refuse("two ghosts are in one place, entry {}", *twice);
  }

  void check_mirrored(std::span<const std::uint32_t> mirrored) const {
    for (const std::uint32_t entry : mirrored)
      if (std::binary_search(places_.begin(), places_.end(), entry))
        refuse("entry {} is a ghost, and another ghost names it as its owner", entry);
  }

  /// By owner, and then in layers: the first ghost of each entry, then the second of those that have one, and so on.
  /// Entries rise within a layer, so threads can fold a whole layer at once.
  [[nodiscard]] std::vector<std::size_t> order_of_ghosts() const {
    std::vector<std::size_t> order(owners_.size());
    std::vector<std::size_t> layer(owners_.size());
    std::iota(order.begin(), order.end(), 0);
    const auto sort = [&] {
      std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
        return std::tie(owners_[a], layer[a], there_[a]) < std::tie(owners_[b], layer[b], there_[b]);
      });
    };
    sort();
    for (std::size_t k = 1; k < order.size(); ++k)
      if (owners_[order[k]] == owners_[order[k - 1]] && there_[order[k]] == there_[order[k - 1]])
        layer[order[k]] = layer[order[k - 1]] + 1;
    sort();
    return order;
  }

  /// `counts` cuts both lists by rank. A layer ends where `there` stops rising.
  static void add_layers(HaloBuilder<1>& builder, HaloBuilder<1>::Side side, std::span<const std::size_t> counts,
                         std::span<const std::uint32_t> there, std::span<const std::uint32_t> entries) {
    for (std::size_t rank = 0, first = 0, end = 0; rank < counts.size(); ++rank)
      for (end += counts[rank]; first < end;) {
        std::size_t last = first + 1;
        while (last < end && there[last] > there[last - 1]) ++last;
        builder.add_list(side, static_cast<int>(rank), entries.subspan(first, last - first));
        first = last;
      }
  }

  Communicator<Space>& comm_;
  State& state_;
  const Exchange& exchange_;
  std::vector<std::int64_t> owners_;
  std::vector<std::int64_t> there_;
  std::vector<std::int64_t> here_;
  std::vector<std::int64_t> places_;  ///< `here_`, sorted.
};

}  // namespace detail

/// Collective. Ghost g is entry `here[g]` of this rank's field, and mirrors entry `there[g]` on rank `owners[g]`, which
/// may be this rank. Entries are a field's first axis, and any further axes are components.
template <class Space, detail::Integers Owners, detail::Integers There, detail::Integers Here>
[[nodiscard]] IndexHalo index_halo(Communicator<Space>& comm, const Owners& owners, const There& there,
                                   const Here& here) {
  using namespace detail;
  IndexHalo halo;
  set_up(Access::state(comm), OpCode::index_halo, 0, [&](const Exchange& exchange) {
    if constexpr (View<Owners> || View<There> || View<Here>) order_after_kernels(comm);
    halo = GhostLists<Space>(comm, exchange, integers_on_host(owners), integers_on_host(there), integers_on_host(here))
               .build();
  });
  return halo;
}

}  // namespace kohort
