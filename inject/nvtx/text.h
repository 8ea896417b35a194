// The program's strings as bytes, valid during the call that they were passed to.
#pragma once

#include <cstdlib>
#include <cstring>
#include <cwchar>
#include <string_view>

#include "collector/event.h"

namespace gpuprof {

// Null is empty, and wide strings become UTF-8. What is too long is cut, and counted.
class Text {
 public:
  explicit Text(const char* text) {
    if (text != nullptr) view_ = Shorten({text, strnlen(text, format::kMaxNameBytes + 1)});
  }

  explicit Text(const wchar_t* text) {
    const size_t length = text == nullptr ? 0 : wcsnlen(text, format::kMaxNameBytes + 1);
    char* start = small_;
    if (4 * length > sizeof small_) {
      start = large_ = static_cast<char*>(MapMemory(kLargeBytes));
      if (start == nullptr) {
        CountLoss(format::Loss::kNamesTruncated);
        return;
      }
    }
    char* end = start;
    for (size_t i = 0; i < length; ++i) end = AppendUtf8(end, static_cast<uint32_t>(text[i]));
    view_ = Shorten({start, end});
  }

  Text(const Text&) = delete;
  ~Text() {
    if (large_ != nullptr) Syscall(SYS_munmap, large_, kLargeBytes);
  }

  std::string_view View() const { return view_; }

 private:
  static constexpr size_t kLargeBytes = 4 * (format::kMaxNameBytes + 1);

  // wcstombs would depend on the program's locale.
  static char* AppendUtf8(char* out, uint32_t code) {
    if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) code = 0xFFFD;
    const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    constexpr uint8_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
    *out++ = static_cast<char>(kLead[extra] | code >> 6 * extra);
    for (int i = extra - 1; i >= 0; --i) *out++ = static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
    return out;
  }

  std::string_view view_;
  char* large_ = nullptr;
  char small_[1024];
};

}  // namespace gpuprof
