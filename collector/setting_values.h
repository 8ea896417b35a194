// Parsers for the values that users type, in variables and in flags. All ignore case and
// surrounding spaces, and none depends on the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gpuprof {

struct RankSet {
  std::vector<std::pair<uint32_t, uint32_t>> ranges;  // Inclusive.
  bool Contains(uint32_t rank) const;
};

std::string_view Trim(std::string_view text);
std::string Normalize(std::string_view text);  // Trimmed and in lower case.
std::vector<std::string_view> Split(std::string_view text, char separator);

std::optional<uint64_t> ParseUnsigned(std::string_view text);
std::optional<uint64_t> ParseDuration(std::string_view text);  // "500ms", "1.5h", "30": as ns.
std::optional<uint64_t> ParseSize(std::string_view text);      // "4G", "512MiB", "1000": as bytes.
std::optional<RankSet> ParseRanks(std::string_view text);      // "0,4-7"

// Puts `home` for a leading "~", which a shell leaves alone in --output=~/x and between quotes.
std::string ExpandHome(std::string_view path, std::string_view home);

// The candidate that `word` is most likely a misspelling of, or "" if none is close.
std::string_view ClosestWord(std::string_view word,
                             const std::vector<std::string_view>& candidates);

}  // namespace gpuprof
