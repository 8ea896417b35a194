#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "viewer-export/base/strong_type.h"

namespace gpuprof {

// Buffered output. Call Finish at the end; any failure throws Error.
class Output {
 public:
  virtual ~Output() = default;

  Output& operator<<(std::string_view text) {
    if (text.size() > buffer_.size() - used_) {
      Flush();
      if (text.size() > buffer_.size()) {
        Write(text);
        return *this;
      }
    }
    used_ += text.copy(buffer_.data() + used_, text.size());
    return *this;
  }
  Output& operator<<(char letter) { return *this << std::string_view(&letter, 1); }
  Output& operator<<(std::integral auto number) {
    constexpr size_t kLongestNumber = 20;
    if (kLongestNumber > buffer_.size() - used_) Flush();
    char* start = buffer_.data() + used_;
    used_ += std::to_chars(start, start + kLongestNumber, number).ptr - start;
    return *this;
  }
  Output& operator<<(StrongType auto id) { return *this << Raw(id); }

  virtual void Finish() { Flush(); }

 private:
  virtual void Write(std::string_view bytes) = 0;
  void Flush() { Write({buffer_.data(), std::exchange(used_, 0)}); }

  std::array<char, 64 << 10> buffer_;
  size_t used_ = 0;
};

std::unique_ptr<Output> StandardOutput();

// Appears under `path`, replacing any file there, only once it is finished.
std::unique_ptr<Output> FileOutput(const std::string& path);

// What a FileOutput writes to, for a format that must seek and read. Valid until Finish.
struct OpenFile {
  int descriptor;
  std::string path;
};
OpenFile FileBehind(const Output& output);

std::unique_ptr<Output> GzipOutput(std::unique_ptr<Output> target);

// Adds the bytes that pass to `count`, which must outlive it.
std::unique_ptr<Output> CountedOutput(std::unique_ptr<Output> target, uint64_t& count);

// Appends to `text`, which must outlive it.
std::unique_ptr<Output> StringOutput(std::string& text);

}  // namespace gpuprof
