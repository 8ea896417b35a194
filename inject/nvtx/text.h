// The program's strings as bytes, valid during the call that they were passed to.
#pragma once

#include <cstdlib>
#include <cstring>
#include <cwchar>
#include <string_view>

#include "collector/base/utf8.h"
#include "collector/channel/event.h"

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

  std::string_view view_;
  char* large_ = nullptr;
  char small_[1024];
};

}  // namespace gpuprof
