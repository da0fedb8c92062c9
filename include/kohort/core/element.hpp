#pragma once

#include <complex>
#include <concepts>
#include <kohort/core/exact_sum.hpp>
#include <kohort/core/float8.hpp>
#include <kohort/core/half.hpp>
#include <kohort/core/signature.hpp>
#include <kohort/platform/kokkos.hpp>
#include <type_traits>

namespace kohort {

/// A value and where it was found, for `min_loc` and `max_loc`. `Kokkos::ValLocScalar` works too.
template <class T, std::integral Index = std::int64_t>
struct Located {
  T value;
  Index index;
};

namespace detail {

/// Weaker than trivially copyable, which std::pair and Kokkos 3's reducer values miss by their assignment.
template <class T>
concept Transferable = std::is_trivially_copy_constructible_v<T> && std::is_trivially_destructible_v<T>;

KOHORT_ANY_CALLEE
template <class T>
KOHORT_INLINE void copy_value(T& to, const T& from) {
  if constexpr (std::is_array_v<T>)
    for (std::size_t i = 0; i < std::extent_v<T>; ++i) copy_value(to[i], from[i]);
  else if constexpr (std::is_copy_assignable_v<T>) to = from;
  else __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
}

template <class T>
inline constexpr bool is_complex = false;
template <class T>
inline constexpr bool is_complex<std::complex<T>> = true;
template <class T>
inline constexpr bool is_complex<Kokkos::complex<T>> = true;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
template <class T>
concept Real = Integer<T> || std::floating_point<T> || NarrowFloat<T>;
template <class T>
concept Number = Real<T> || is_complex<T>;

template <class T>
KOHORT_INLINE constexpr TypeKind kind_of() {
  if constexpr (std::is_void_v<T>) return TypeKind::none;
  else if constexpr (std::same_as<T, bool>) return TypeKind::boolean;
  else if constexpr (std::signed_integral<T>) return TypeKind::signed_integer;
  else if constexpr (std::unsigned_integral<T>) return TypeKind::unsigned_integer;
  else if constexpr (std::floating_point<T>) return TypeKind::floating;
  else if constexpr (std::same_as<T, Half>) return TypeKind::half;
  else if constexpr (std::same_as<T, BFloat16>) return TypeKind::bfloat16;
  else if constexpr (std::same_as<T, Float8E4M3>) return TypeKind::e4m3;
  else if constexpr (std::same_as<T, Float8E5M2>) return TypeKind::e5m2;
  else if constexpr (std::same_as<T, Float8E8M0>) return TypeKind::e8m0;
  else if constexpr (std::same_as<T, HiFloat8>) return TypeKind::hifloat8;
  else if constexpr (is_complex<T>) return TypeKind::complex;
  else if constexpr (std::same_as<T, ExactSum>) return TypeKind::exact_sum;
  else return TypeKind::other;
}

}  // namespace detail
}  // namespace kohort
