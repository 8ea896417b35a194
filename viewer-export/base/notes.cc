#include "viewer-export/base/notes.h"

#include <fmt/core.h>

#include "viewer-export/base/archive.h"

namespace gpuprof {

void Notes::Add(const std::string& text, std::optional<uint32_t> rank) {
  Note& note = notes_[text];
  if (rank) note.ranks.insert(*rank);
}

void Notes::Count(const std::string& text, uint64_t count, uint32_t rank) {
  if (count == 0) return;
  Add(text, rank);
  notes_[text].count += count;
}

void Notes::Merge(const Notes& other) {
  for (const auto& [text, theirs] : other.notes_) {
    Note& ours = notes_[text];
    ours.ranks.insert(theirs.ranks.begin(), theirs.ranks.end());
    ours.count += theirs.count;
  }
}

void Notes::Carry(Archive& archive) { archive(notes_); }

std::vector<std::string> Notes::Lines() const {
  std::vector<std::string> lines;
  for (const auto& [text, note] : notes_) {
    std::string line = note.ranks.empty() ? text : DescribeRanks(note.ranks) + ": " + text;
    if (note.count != 0) line += fmt::format(": {}", note.count);
    lines.push_back(std::move(line));
  }
  return lines;
}

std::string DescribeRanks(const std::set<uint32_t>& ranks) {
  std::vector<std::pair<uint32_t, uint32_t>> spans;
  for (uint32_t rank : ranks) {
    if (spans.empty() || spans.back().second + 1 != rank) spans.emplace_back(rank, rank);
    spans.back().second = rank;
  }
  return DescribeRankSpans(spans);
}

std::string DescribeRankSpans(const std::vector<std::pair<uint32_t, uint32_t>>& spans) {
  constexpr size_t kMostSpans = 16;
  std::string list;
  for (size_t i = 0; i < std::min(spans.size(), kMostSpans); ++i) {
    const auto [first, last] = spans[i];
    list += fmt::format("{}{}", i == 0 ? "" : ",", first);
    if (last != first) list += fmt::format("-{}", last);
  }
  if (spans.size() > kMostSpans) list += ",...";
  const bool single = spans.size() == 1 && spans[0].first == spans[0].second;
  return (single ? "rank " : "ranks ") + list;
}

}  // namespace gpuprof
