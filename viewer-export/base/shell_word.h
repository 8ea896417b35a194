#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace gpuprof {

// The text as a word that can be pasted into a shell.
inline std::string ShellWord(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-+@:,=").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? R"('\'')" : std::string(1, c);
  return word + "'";
}

}  // namespace gpuprof
