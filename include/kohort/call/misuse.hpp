#pragma once

// Arguments that look right and are not. Each gets one sentence from the compiler.

#include <concepts>

namespace kohort::detail {

template <class T>
concept DualView = requires(const T& both) {
  both.view_host();
  both.view_device();
};

template <class T>
concept BitVector = std::same_as<typename T::value_type, bool> && requires(T& bits) { bits.flip(); };

template <class Element>
inline constexpr bool is_meant = !DualView<Element> && !BitVector<Element>;

/// Whatever is not a buffer is taken for a value, and so for an element.
template <class Element>
struct ElementCheck {
  static_assert(!DualView<Element>, "kohort: a DualView is two buffers; pass its view_host() or its view_device()");
  static_assert(!BitVector<Element>,
                "kohort: a std::vector<bool> holds no array of bool; use a vector of char, or a View");
  static constexpr bool meant = is_meant<Element>;
};

}  // namespace kohort::detail
