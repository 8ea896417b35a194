#include "viewer-export/job/step_rules.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <string>
#include <vector>

namespace gpuprof {
namespace {

using Recurrences = std::span<const Recurrence>;
using Recurs = Recurrence::Kind;

constexpr uint64_t kLeastRanges = 3, kLeastRepeats = 4;

// In small letters, and without the N that stands for a counter.
std::vector<std::string> WordsIn(Name name) {
  std::vector<std::string> words(1);
  unsigned char previous = ' ';
  for (const unsigned char letter : name.View()) {
    const bool is_letter = std::isalpha(letter) != 0;
    const bool ends_word = !is_letter || (std::isupper(letter) != 0 && std::islower(previous) != 0);
    if (ends_word && !words.back().empty()) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  std::erase_if(words, [](const std::string& word) { return word.empty() || word == "n"; });
  return words;
}

bool IsWordForStep(std::string_view word) {
  return word == "step" || word == "iter" || word == "iteration" || word == "timestep" ||
         word == "cycle";
}

// "optimizer_step" is only a part of one, which shows in how little of the time it takes.
bool IsNamedAsStep(const Recurrence& range) {
  const std::vector<std::string> words = WordsIn(range.name);
  if (words.size() == 1) return IsWordForStep(words[0]) || words[0] == "batch";
  const bool trains = words.size() == 2 && words[0].starts_with("train");
  return std::ranges::any_of(words, IsWordForStep) && (trains || 2 * range.covered >= range.span) &&
         !range.name.View().starts_with("Optimizer.");
}

std::optional<StepMarker> ByName(Recurrences all) {
  std::optional<StepMarker> best;
  for (size_t i = 0; i < all.size(); ++i) {
    const Recurrence& range = all[i];
    if (range.kind != Recurs::kRange && range.kind != Recurs::kMark) continue;
    if (IsProfilerStep(range.name)) {
      return StepMarker{StepEvidence::kProfilerStep, i, i, range.last_end};
    }
    if (range.count < 2 || (best && all[best->opener].covered >= range.covered)) continue;
    if (IsNamedAsStep(range)) best = {StepEvidence::kNamedRange, i, i, range.last_end};
  }
  return best;
}

// The outermost ranges that repeat. Those that come equally often are the phases of one step.
std::optional<StepMarker> ByRanges(Recurrences all) {
  struct Phases {
    size_t first;
    int64_t covered = 0;
    RunTime last_end = RunTime::kMin;
  };
  std::map<uint64_t, Phases> by_count;
  int64_t longest_span = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    const Recurrence& range = all[i];
    if (range.kind != Recurs::kRange || range.count < kLeastRanges) continue;
    if (std::ranges::count(WordsIn(range.name), "epoch") != 0) continue;
    Phases& phases = by_count.try_emplace(range.count, Phases{i}).first->second;
    // Of two that begin together, the outer one ends later, and so comes later in `all`.
    if (range.first_start <= all[phases.first].first_start) phases.first = i;
    phases.covered = std::min(phases.covered + range.covered, kMaxDuration);
    phases.last_end = std::max(phases.last_end, range.last_end);
    longest_span = std::max(longest_span, range.span);
  }
  for (const auto& [count, phases] : by_count) {
    if (2 * phases.covered < longest_span) continue;
    return StepMarker{StepEvidence::kRange, phases.first, phases.first, phases.last_end};
  }
  return std::nullopt;
}

// The recurrences that come equally often, and evenly, through the thread's main loop.
struct Level {
  uint64_t members = 0;
  uint64_t of_start_up = 0;  // Members whose first event is not a whole turn before their second.
  bool blocks = false;
};

std::map<uint64_t, Level> LevelsOfMainLoop(Recurrences all, uint64_t events, int64_t span) {
  const auto reach = [](const Recurrence& some) {
    // What comes in some steps by chance has about half of its pairs uneven. One interruption of a
    // loop makes two so.
    const bool repeats = some.count >= kLeastRepeats && some.uneven_pairs <= 2 + some.count / 3;
    return repeats ? static_cast<double>(some.even_events) * (some.even_time + 1.0) : 0;
  };
  const Recurrence& widest = *std::ranges::max_element(all, {}, reach);
  std::map<uint64_t, Level> levels;
  if (reach(widest) == 0 || (widest.even_events < events / 4 && widest.even_time < span / 4)) {
    return levels;
  }
  for (const Recurrence& some : all) {
    if (4 * reach(some) < reach(widest)) continue;
    Level& level = levels[some.count];
    ++level.members;
    level.of_start_up += 2 * some.first_gap < some.last_gap ? 1 : 0;
    level.blocks = level.blocks || some.kind == Recurs::kBlockingCall;
  }
  return levels;
}

// Loops nest: layers in a step, and steps between two checkpoints. The step is the outermost level
// that has much of the code, or that has some and is the innermost at which the thread waits.
std::optional<uint64_t> CountOfSteps(const std::map<uint64_t, Level>& levels) {
  constexpr uint64_t kManyMembers = 16;
  uint64_t most = 0, innermost_blocking = 0;
  for (const auto& [count, level] : levels) {
    most = std::max(most, level.members);
    if (level.blocks) innermost_blocking = count;
  }
  for (auto entry = levels.begin(); entry != levels.end(); ++entry) {
    const auto& [count, level] = *entry;
    // What the first step skips, or the recording's edge cuts off, is of the same level.
    const auto next = std::next(entry);
    const bool has_twin = next != levels.end() && next->first == count + 1;
    const uint64_t members = level.members + (has_twin ? next->second.members : 0);
    const bool is_marked_out = members >= kManyMembers || innermost_blocking == count ||
                               (has_twin && innermost_blocking == next->first);
    if (2 * members > most || (is_marked_out && 8 * members >= most)) {
      const bool is_twins =
          has_twin && next->second.members - next->second.of_start_up >= level.members;
      return is_twins ? next->first : count;
    }
  }
  return std::nullopt;
}

std::optional<StepMarker> ByPattern(Recurrences all, uint64_t events, int64_t span) {
  const auto optimizer = std::ranges::find_if(all, [](const Recurrence& some) {
    return some.count > 1 && some.name.View().starts_with("Optimizer.step#");
  });
  const std::optional<uint64_t> count =
      optimizer != all.end() ? optimizer->count : CountOfSteps(LevelsOfMainLoop(all, events, span));
  if (!count) return std::nullopt;

  // Something else may come as often by chance, but then not evenly and all through the loop.
  const auto extent = [&](const Recurrence& some) {
    return some.count == *count ? some.last_index - some.first_index : 0;
  };
  const uint64_t loop = extent(*std::ranges::max_element(all, {}, extent));
  const auto evenness = [&](const Recurrence& some) {
    return extent(some) >= loop - loop / 4 ? some.even_events + 1 : 0;
  };
  const uint64_t most_even = evenness(*std::ranges::max_element(all, {}, evenness));
  const auto is_member = [&](const Recurrence& some) { return 2 * evenness(some) > most_even; };
  // They are in the order of their first events.
  StepMarker marker{StepEvidence::kPattern, all.size()};
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_member(all[i])) continue;
    marker.opener = std::min(marker.opener, i);
    marker.anchor = i;
  }
  // A step may begin with something that it does several times.
  const Recurrence& anchor = all[marker.anchor];
  const uint64_t period = extent(anchor) / (*count - 1);
  for (size_t i = 0; i < marker.opener; ++i) {
    if (all[i].count >= *count && all[i].first_index + period + period / 2 > anchor.first_index &&
        all[i].last_index + 2 * period > anchor.last_index &&
        all[i].longest_gap <= anchor.longest_gap + period / 2) {
      marker.opener = i;
    }
  }
  return marker;
}

}  // namespace

bool IsProfilerStep(Name range) {
  const std::string_view name = range.View();
  return name.starts_with("ProfilerStep#") ||
         (name.starts_with("execute_") && name.find("_generation_") != name.npos);
}

void Recurrence::Add(uint64_t index, RunTime start, RunTime end, int64_t recorded_since_last) {
  if (count++ == 0) {
    first_start = start;
    first_index = index;
    span = end - start;
  } else {
    const uint64_t gap = index - last_index;
    const bool is_even = 2 * gap < 3 * last_gap && 2 * last_gap < 3 * gap;
    if (is_even) {
      const bool takes_last = uncounted_time >= 0;
      even_events += gap + (takes_last ? last_gap : 0);
      even_time += recorded_since_last + (takes_last ? uncounted_time : 0);
    }
    uncounted_time = is_even ? -1 : recorded_since_last;
    if (count == 2) first_gap = gap;
    if (count > 2 && !is_even) ++uneven_pairs;
    last_gap = gap;
    longest_gap = std::max(longest_gap, gap);
    span += recorded_since_last;
  }
  covered = std::min(covered + (end - start), kMaxDuration);
  last_index = index;
  last_end = end;
}

std::optional<StepMarker> ChooseStepMarker(Recurrences all, uint64_t events, int64_t span) {
  if (all.empty()) return std::nullopt;
  if (const auto named = ByName(all)) return named;
  if (const auto ranges = ByRanges(all)) return ranges;
  return ByPattern(all, events, span);
}

}  // namespace gpuprof
