#include "viewer-export/input/kineto/json.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace gpuprof::foreign {

const Json& Json::operator[](std::string_view wanted) const {
  static constexpr Json kAbsent;
  for (const Json& member : *this) {
    if (member.key == wanted) return member;
  }
  return kAbsent;
}

std::optional<int64_t> Json::Number(int power) const {
  const bool is_negative = text.starts_with('-');
  const char *next = text.data() + (is_negative ? 1 : 0), *const last = text.data() + text.size();
  // Digits past the nineteenth or so change nothing but the power.
  constexpr uint64_t kFull = UINT64_MAX / 10 - 1;
  uint64_t digits = 0;
  bool has_digits = false, has_point = false;
  for (; next != last; ++next) {
    if (const unsigned digit = *next - '0'; digit < 10) {
      has_digits = true;
      power += digits < kFull ? -int{has_point} : int{!has_point};
      if (digits < kFull) digits = 10 * digits + digit;
    } else if (*next != '.' || std::exchange(has_point, true)) {
      break;
    }
  }
  if (next != last) {
    if (*next != 'e' && *next != 'E') return std::nullopt;
    next += last - next > 1 && next[1] == '+' ? 2 : 1;
    int16_t exponent = 0;
    const auto [stop, error] = std::from_chars(next, last, exponent);
    if (error != std::errc() || stop != last) return std::nullopt;
    power += exponent;
  }
  for (; power < 0 && digits != 0; ++power)
    digits = digits / 10 + (power == -1 && digits % 10 >= 5);
  for (; power > 0 && digits != 0; --power) {
    if (__builtin_mul_overflow(digits, 10, &digits)) return std::nullopt;
  }

  if (!has_digits) return std::nullopt;
  return static_cast<int64_t>(is_negative ? -digits : digits);
}

}  // namespace gpuprof::foreign
