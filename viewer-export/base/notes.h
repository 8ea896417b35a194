#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace gpuprof {

class Archive;

// What the user must know about the input. The same note from many ranks becomes one line.
class Notes {
 public:
  void Add(const std::string& text, std::optional<uint32_t> rank = std::nullopt);
  // Reads "text: count", summed over processes. A count of 0 adds nothing.
  void Count(const std::string& text, uint64_t count, uint32_t rank);
  void Merge(const Notes& other);
  void Carry(Archive& archive);

  // In an order that does not depend on which file was read first. Not escaped.
  std::vector<std::string> Lines() const;

 private:
  struct Note {
    std::set<uint32_t> ranks;
    uint64_t count = 0;
  };
  std::map<std::string, Note> notes_;
};

// "rank 3", or "ranks 0-2,5".
std::string DescribeRanks(const std::set<uint32_t>& ranks);
// The same for ascending, inclusive spans.
std::string DescribeRankSpans(const std::vector<std::pair<uint32_t, uint32_t>>& spans);

}  // namespace gpuprof
