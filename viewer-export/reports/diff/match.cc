#include "viewer-export/reports/diff/match.h"

#include <algorithm>
#include <string>
#include <tuple>

namespace gpuprof {
namespace {

// The rows of one name in one function, by line.
using Lines = std::map<uint32_t, const DiffPair::Entry*>;

constexpr size_t kLargestAlignment = 1 << 20;

uint64_t CountOf(const Lines::value_type& line) { return line.second->second.shown.count; }

// Nearly all, rather than all, since a line that is rarely sampled comes and goes by chance.
bool NearlyAllRecurIn(const Lines& lines, const Lines& others) {
  uint64_t all = 0, missing = 0;
  for (const auto& line : lines) {
    all += CountOf(line);
    if (!others.contains(line.first)) missing += CountOf(line);
  }
  return missing <= all / 100;
}

void PairEqualLines(const Lines& before, const Lines& after, std::vector<DiffPair>& pairs) {
  for (const auto& [line, entry] : before) {
    const auto same = after.find(line);
    pairs.push_back({entry, same == after.end() ? nullptr : same->second});
  }
  for (const auto& [line, entry] : after) {
    if (!before.contains(line)) pairs.push_back({nullptr, entry});
  }
}

// An edit keeps the order of the lines that it leaves. Of the pairings that do, takes the one in
// which the counts agree best, and then the one that moves lines least.
void Align(const Lines& before_lines, const Lines& after_lines, std::vector<DiffPair>& pairs) {
  const std::vector<Lines::value_type> before(before_lines.begin(), before_lines.end()),
      after(after_lines.begin(), after_lines.end());
  struct Choice {
    uint64_t unexplained_events = 0, lines_moved = 0;
    bool takes_before = false, takes_after = false;

    auto operator<=>(const Choice&) const = default;
  };
  const auto distance = [](uint64_t a, uint64_t b) { return std::max(a, b) - std::min(a, b); };
  // The best pairing of the first i lines before with the first j after, and its last choice.
  std::vector best(before.size() + 1, std::vector<Choice>(after.size() + 1));
  for (size_t i = 0; i <= before.size(); ++i) {
    for (size_t j = i == 0 ? 1 : 0; j <= after.size(); ++j) {
      Choice& choice = best[i][j] = {UINT64_MAX};
      const auto consider = [&](bool takes_before, bool takes_after, uint64_t moved) {
        const Choice& from = best[i - takes_before][j - takes_after];
        const uint64_t events = distance(takes_before ? CountOf(before[i - 1]) : 0,
                                         takes_after ? CountOf(after[j - 1]) : 0);
        choice = std::min(choice, Choice{from.unexplained_events + events, from.lines_moved + moved,
                                         takes_before, takes_after});
      };
      if (i > 0) consider(true, false, 0);
      if (j > 0) consider(false, true, 0);
      if (i > 0 && j > 0) consider(true, true, distance(before[i - 1].first, after[j - 1].first));
    }
  }
  for (size_t i = before.size(), j = after.size(); i + j > 0;) {
    const Choice& choice = best[i][j];
    DiffPair& pair = pairs.emplace_back();
    if (choice.takes_before) pair.before = before[--i].second;
    if (choice.takes_after) pair.after = after[--j].second;
  }
}

}  // namespace

std::vector<DiffPair> MatchRows(const std::map<DiffKey, DiffCost>& before,
                                const std::map<DiffKey, DiffCost>& after) {
  std::map<std::tuple<Name, Name, Name, bool>, std::array<Lines, 2>> functions;
  const auto add = [&](const DiffPair::Entry& entry, size_t side) {
    const DiffKey& key = entry.first;
    const Site& site = key.site;
    functions[{key.domain, key.name, site.without_line, site.line != 0}][side][site.line] = &entry;
  };
  for (const auto& entry : before) add(entry, 0);
  for (const auto& entry : after) add(entry, 1);

  std::vector<DiffPair> pairs;
  for (const auto& [function, sides] : functions) {
    const auto& [a, b] = sides;
    const bool is_unedited = NearlyAllRecurIn(a, b) && NearlyAllRecurIn(b, a);
    if (is_unedited || a.size() * b.size() > kLargestAlignment) {
      PairEqualLines(a, b, pairs);
    } else {
      Align(a, b, pairs);
    }
  }
  return pairs;
}

}  // namespace gpuprof
