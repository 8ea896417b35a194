// Finds the names of one trace's ranges in which a number is a counter.
//
// "IO 0" to "IO 43" count, but "layer 0" to "layer 11" in each of a hundred steps name twelve
// things. So a family counts if it has more names than any of them has ranges on one thread.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "viewer-export/model/joined_events.h"

namespace gpuprof {

class CounterFamilies {
 public:
  // Fewer are as likely to be "phase 1" to "phase 3", and are no trouble to read.
  static constexpr size_t kLeastNames = 4;

  void Add(const Annotation& annotation, Tid tid);
  void Add(Name name, Tid tid);  // Slower, for a name whose label has no index.
  // Whether its name has a digit, and so may be replaced.
  bool MayCount(const Label& label);

  // After the last Add. A family with under `least_names` does not count.
  void Finish(size_t least_names = kLeastNames);
  // The family's name if that counts, and otherwise `name`.
  Name Of(Name name) const {
    const auto found = families_.find(name);
    return found != families_.end() ? found->second : name;
  }

 private:
  using Use = std::pair<Name, Tid>;
  struct UseHash {
    size_t operator()(const Use& use) const { return use.first.Id() * 1'000'003 + Raw(use.second); }
  };

  std::vector<std::optional<bool>> has_digit_;  // By the label's index.
  std::unordered_map<Use, uint64_t, UseHash> uses_;
  std::unordered_map<Name, Name> families_;
};

}  // namespace gpuprof
