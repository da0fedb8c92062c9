#pragma once

#include <kohort/platform/compiler.hpp>
#include <type_traits>

namespace kohort::detail {

// Kokkos passes a policy's tag first, and ignores the members that do not take it.
template <class F, class Tag, class... Args>
concept HasInit = (std::is_void_v<Tag> && requires(const F& f, Args... args) { f.init(args...); }) ||
                  requires(const F& f, Args... args) { f.init(Tag{}, args...); };
template <class F, class Tag, class... Args>
concept HasJoin = (std::is_void_v<Tag> && requires(const F& f, Args... args) { f.join(args...); }) ||
                  requires(const F& f, Args... args) { f.join(Tag{}, args...); };
template <class F, class Tag, class... Args>
concept HasFinal = (std::is_void_v<Tag> && requires(const F& f, Args... args) { f.final(args...); }) ||
                   requires(const F& f, Args... args) { f.final(Tag{}, args...); };

/// The `init`, `join` and `final` of a Kokkos functor or reducer, with Kokkos's defaults for those that it lacks. They
/// take `Tag`, unless that is void. `V` is T, or T[] for an array of `value_count` elements.
template <class Owner, class Tag, class V, class TagOfLoop = Tag>
struct ReduceHooks {
  using Value = V;
  using LoopTag = TagOfLoop;
  using Element = std::remove_extent_t<V>;
  static constexpr bool is_array = std::is_array_v<V>;
  template <class T>
  using Passed = std::conditional_t<is_array, T*, T&>;
  using To = Passed<Element>;
  using From = Passed<const Element>;

  static constexpr bool has_init = HasInit<Owner, Tag, To>;
  static constexpr bool has_join = HasJoin<Owner, Tag, To, From>;
  static constexpr bool has_final = HasFinal<Owner, Tag, To>;
  static constexpr bool has_any = has_init || has_join || has_final;

  Owner owner;

  [[nodiscard]] KOHORT_INLINE std::size_t count() const {
    if constexpr (is_array) return owner.value_count;
    else return 1;
  }

  KOHORT_INLINE void init(To value) const {
    if constexpr (has_init && std::is_void_v<Tag>) owner.init(value);
    else if constexpr (has_init) owner.init(Tag{}, value);
    else if constexpr (!is_array) value = Element();
    else
      for (std::size_t i = 0; i < count(); ++i) value[i] = Element();
  }

  KOHORT_INLINE void join(To a, From b) const {
    if constexpr (has_join && std::is_void_v<Tag>) owner.join(a, b);
    else if constexpr (has_join) owner.join(Tag{}, a, b);
    else if constexpr (!is_array) a += b;
    else
      for (std::size_t i = 0; i < count(); ++i) a[i] += b[i];
  }

  void finish(Element* first) const {
    const auto apply = [this](To value) {
      if constexpr (std::is_void_v<Tag>) owner.final(value);
      else owner.final(Tag{}, value);
    };
    if constexpr (is_array) apply(first);
    else apply(*first);
  }
};

}  // namespace kohort::detail
