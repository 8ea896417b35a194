#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace gpuprof::foreign {

// A value that was just parsed. It is the first of an array that holds all its parts, outer before
// inner, so it must not be copied.
struct Json {
  enum class Type : uint8_t { kNull, kScalar, kArray, kObject };

  struct Iterator {
    const Json* at;

    const Json& operator*() const { return *at; }
    void operator++() { at += at->size; }
    bool operator==(const Iterator&) const = default;
  };

  Iterator begin() const { return {this + 1}; }
  Iterator end() const { return {this + size}; }

  // A null if this has no such member.
  const Json& operator[](std::string_view wanted) const;
  explicit operator bool() const { return type != Type::kNull; }

  // The number, which may be in quotes, times ten to the `power` and rounded. It is worked out from
  // the digits, since a double cannot hold a time to the nanosecond. One that needs all 64 bits
  // comes out negative.
  std::optional<int64_t> Number(int power = 0) const;
  int64_t NumberOr(int64_t otherwise) const { return Number().value_or(otherwise); }

  std::string_view key;   // If it is an object's member.
  std::string_view text;  // Of a string, a number or a boolean.
  uint32_t size = 1;      // Itself and its parts.
  Type type = Type::kNull;
};

}  // namespace gpuprof::foreign
