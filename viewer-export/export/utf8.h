#pragma once

#include <cstdint>
#include <string_view>

namespace gpuprof {

struct Character {
  static constexpr uint32_t kInvalid = UINT32_MAX;

  uint32_t code;           // kInvalid for a byte that starts no well-formed sequence.
  std::string_view bytes;  // Never empty.
};

// Removes the first character from `text`, which must not be empty.
inline Character TakeCharacter(std::string_view& text) {
  const auto take = [&](uint32_t code, size_t size) {
    const Character character{code, text.substr(0, size)};
    text.remove_prefix(size);
    return character;
  };
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return take(lead, 1);
  const size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < size) return take(Character::kInvalid, 1);
  uint32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if ((text[i] & 0xC0) != 0x80) return take(Character::kInvalid, 1);
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool valid = code >= kLeast[size] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  return valid ? take(code, size) : take(Character::kInvalid, 1);
}

}  // namespace gpuprof
