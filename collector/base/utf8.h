// Encodes UTF-8. wcstombs would depend on the program's locale, and is not async-signal-safe.
#pragma once

#include <cstdint>

namespace gpuprof {

// Writes one to four bytes, and returns their end. What is not a character becomes U+FFFD.
inline char* AppendUtf8(char* out, uint32_t code) {
  if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) code = 0xFFFD;
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr uint8_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
  *out++ = static_cast<char>(kLead[extra] | code >> 6 * extra);
  for (int i = extra - 1; i >= 0; --i) *out++ = static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  return out;
}

}  // namespace gpuprof
