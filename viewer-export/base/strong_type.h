// Ids and times are scoped enumerations, so that one cannot be passed for another.
#pragma once

#include <type_traits>

namespace gpuprof {

template <typename T>
concept StrongType = std::is_enum_v<T>;

// The number itself, for encoding and hashing.
template <StrongType T>
[[gnu::always_inline]] constexpr auto Raw(T value) {
  return static_cast<std::underlying_type_t<T>>(value);
}

// fmt finds this by its name, and then prints the number.
template <StrongType T>
constexpr auto format_as(T value) {
  return Raw(value);
}

}  // namespace gpuprof
