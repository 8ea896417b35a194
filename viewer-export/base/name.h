#pragma once

#include <compare>
#include <functional>
#include <string>
#include <string_view>

namespace gpuprof {

// Interned text of any bytes: one word to store, compare and hash, and shared between threads and
// ranks. It lives as long as the program.
class Name {
 public:
  Name() = default;
  explicit Name(std::string_view text);

  std::string_view View() const { return text_ == nullptr ? std::string_view() : *text_; }
  bool Empty() const { return text_ == nullptr; }
  uint64_t Id() const { return reinterpret_cast<uintptr_t>(text_); }

  bool operator==(const Name&) const = default;
  std::strong_ordering operator<=>(const Name& other) const {
    return text_ == other.text_ ? std::strong_ordering::equal : View() <=> other.View();
  }

  // Frees all text, for a program that reads unrelated inputs without end. No Name may survive it.
  static void ForgetAll();

 private:
  const std::string* text_ = nullptr;
};

}  // namespace gpuprof

template <>
struct std::hash<gpuprof::Name> {
  size_t operator()(gpuprof::Name name) const noexcept { return name.Id(); }
};
