#include "viewer-export/export/distinct_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <span>
#include <vector>

#include "viewer-export/export/readable.h"

namespace gpuprof {
namespace {

constexpr std::string_view kLostFrames = "... > ", kEndOfFrame = ") > ";

std::string ShortenOne(std::string_view text, size_t width, bool is_code) {
  constexpr size_t kLeastBesideMarker = 10;
  if (!is_code) return Shorten(text, width);
  std::string brief = ShortenCode(text, width);
  // A function type among template arguments has such an end too, but no line before it.
  const size_t end = text.find(kEndOfFrame);
  const bool is_stack =
      end != text.npos && end > 0 && std::isdigit(static_cast<unsigned char>(text[end - 1])) != 0;
  if (!is_stack || brief.find(" > ") != brief.npos ||
      width < kLostFrames.size() + kLeastBesideMarker) {
    return brief;
  }
  return std::string(kLostFrames) + ShortenCode(text, width - kLostFrames.size());
}

// "file.py:12" is one word. Generated kernels have very long ones, which are split further.
void AppendWords(std::string_view text, std::vector<std::string_view>& words) {
  constexpr size_t kLongestWord = 32;
  const auto is_in_word = [&](size_t at) {
    const auto letter = static_cast<unsigned char>(text[at]);
    if (letter == ':') return at + 1 < text.size() && text[at + 1] >= '0' && text[at + 1] <= '9';
    return std::isalnum(letter) != 0 || letter >= 0x80 ||
           std::string_view("_.*&").find(letter) != text.npos;
  };
  for (size_t start = 0, end = 0; start < text.size(); start = ++end) {
    while (end < text.size() && is_in_word(end)) ++end;
    std::string_view word = text.substr(start, end - start);
    const bool is_long = word.size() > kLongestWord;
    for (size_t cut = 0; is_long && (cut = word.find('_')) != word.npos;
         word.remove_prefix(cut + 1)) {
      words.push_back(word.substr(0, cut));
    }
    if (!word.empty()) words.push_back(word);
  }
}

struct Alike {
  ShortNames::value_type* name;
  std::vector<std::string_view> words;  // Those of a stack's innermost frame come first.
  std::string differences;

  explicit Alike(ShortNames::value_type& entry) : name(&entry) {
    std::string_view text = entry.first;
    for (size_t end = 0; (end = text.rfind(kEndOfFrame)) != text.npos; text = text.substr(0, end)) {
      AppendWords(text.substr(end), words);
    }
    AppendWords(text, words);
  }
  std::string_view WordAt(size_t index) const { return index < words.size() ? words[index] : "-"; }
};

// They are sorted by their words, and those before `from` are equal. A few words are all that fit.
void FindDifferences(std::span<Alike> names, size_t from, int most_words) {
  if (most_words == 0 || names.front().words == names.back().words) return;
  while (names.front().WordAt(from) == names.back().WordAt(from)) ++from;
  while (!names.empty()) {
    const std::string_view word = names.front().WordAt(from);
    size_t count = 0;
    for (; count < names.size() && names[count].WordAt(from) == word; ++count) {
      std::string& differences = names[count].differences;
      differences.append(differences.empty() ? "" : " ").append(word);
    }
    FindDifferences(names.first(count), from + 1, most_words - 1);
    names = names.subspan(count);
  }
}

}  // namespace

void ShortenApart(ShortNames& names, size_t width, bool are_code) {
  constexpr int kMostWords = 3;
  std::map<std::string, std::vector<ShortNames::value_type*>> by_brief;
  for (auto& entry : names) {
    entry.second = ShortenOne(entry.first, width, are_code);
    by_brief[entry.second].push_back(&entry);
  }
  const auto with_end = [&](const std::string& text, const std::string& end) {
    return ShortenOne(text, width - std::min(width, DisplayWidth(end)), are_code) + end;
  };
  std::set<std::string> taken;
  for (const auto& [brief, entries] : by_brief) {
    if (entries.size() == 1) continue;
    std::vector<Alike> alike;
    alike.reserve(entries.size());
    for (auto* entry : entries) alike.emplace_back(*entry);
    std::ranges::stable_sort(alike, {}, &Alike::words);
    FindDifferences(alike, 0, kMostWords);
    size_t number = 0;
    for (const Alike& one : alike) {
      auto& [whole, shown] = *one.name;
      if (whole == brief) continue;
      shown = with_end(whole, fmt::format(" [{}]", Shorten(one.differences, width * 2 / 5)));
      // Where the words do not fit either, a number is all that is left.
      while (shown.ends_with(" []") || by_brief.contains(shown) || !taken.insert(shown).second) {
        shown = with_end(whole, fmt::format(" [#{}]", ++number));
      }
    }
  }
}

}  // namespace gpuprof
