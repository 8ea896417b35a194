#include "collector/setting_values.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <span>

namespace gpuprof {
namespace {

struct Unit {
  std::string_view name;
  uint64_t scale;
};

// A decimal number and a unit. The bound leaves room to add such quantities to a clock reading.
std::optional<uint64_t> ParseQuantity(std::string_view raw, std::span<const Unit> units) {
  constexpr uint64_t kLargest = uint64_t{1} << 61;
  const std::string normalized = Normalize(raw);
  const std::string_view text = normalized;
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const auto unit = std::ranges::find(units, Trim(text.substr(number.size())), &Unit::name);
  if (unit == units.end() || std::ranges::count(number, '.') > 1) return std::nullopt;
  if (number.empty() || number == ".") return std::nullopt;

  const std::string_view whole_digits = number.substr(0, number.find('.'));
  const auto whole = whole_digits.empty() ? uint64_t{0} : ParseUnsigned(whole_digits);
  if (!whole || *whole > kLargest / unit->scale) return std::nullopt;
  uint64_t fraction = 0;
  for (size_t i = number.size(); i > whole_digits.size() + 1; --i) {
    fraction = (fraction + (number[i - 1] - '0') * unit->scale) / 10;
  }
  return *whole * unit->scale + fraction;
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substitution = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({substitution, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

bool RankSet::Contains(uint32_t rank) const {
  return std::ranges::any_of(
      ranges, [rank](const auto& range) { return range.first <= rank && rank <= range.second; });
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

std::string Normalize(std::string_view text) {
  std::string result(Trim(text));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::optional<uint64_t> ParseUnsigned(std::string_view text) {
  text = Trim(text);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<uint64_t> ParseDuration(std::string_view text) {
  constexpr uint64_t kSecond = 1'000'000'000;
  static constexpr Unit kUnits[] = {
      {"ns", 1},           {"us", 1'000},         {"ms", 1'000'000},
      {"", kSecond},       {"s", kSecond},        {"sec", kSecond},
      {"m", 60 * kSecond}, {"min", 60 * kSecond}, {"h", 3600 * kSecond}};
  return ParseQuantity(text, kUnits);
}

std::optional<uint64_t> ParseSize(std::string_view raw) {
  static constexpr Unit kUnits[] = {
      {"", 1}, {"k", 1 << 10}, {"m", 1 << 20}, {"g", 1 << 30}, {"t", uint64_t{1} << 40}};
  std::string text = Normalize(raw);
  if (text.ends_with("ib")) {
    text.resize(text.size() - 2);
  } else if (text.ends_with('b')) {
    text.pop_back();
  }
  return ParseQuantity(text, kUnits);
}

std::optional<RankSet> ParseRanks(std::string_view text) {
  RankSet set;
  for (std::string_view item : Split(text, ',')) {
    const std::vector<std::string_view> ends = Split(item, '-');
    const auto first = ParseUnsigned(ends.front());
    const auto last = ParseUnsigned(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last || *last > UINT32_MAX) {
      return std::nullopt;
    }
    set.ranges.emplace_back(*first, *last);
  }
  return set;
}

std::string ExpandHome(std::string_view path, std::string_view home) {
  const bool is_in_home = !home.empty() && (path == "~" || path.starts_with("~/"));
  return is_in_home ? std::string(home).append(path.substr(1)) : std::string(path);
}

std::string_view ClosestWord(std::string_view word,
                             const std::vector<std::string_view>& candidates) {
  const std::string typed = Normalize(word);
  std::string_view closest;
  size_t best = std::min<size_t>(3, typed.size() / 3 + 1) + 1;
  for (std::string_view candidate : candidates) {
    const size_t distance = EditDistance(typed, Normalize(candidate));
    if (distance < best) {
      best = distance;
      closest = candidate;
    }
  }
  return closest;
}

}  // namespace gpuprof
