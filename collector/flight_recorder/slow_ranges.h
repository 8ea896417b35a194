// Finds the ranges that GPROF_KEEP_WHEN names and that last too long, in the records on their way
// to the trace. It pairs them as the reader does, but keeps only their times.
//
// For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "collector/format/frame_builder.h"
#include "collector/settings.h"

namespace gpuprof {

struct Incident {
  uint64_t start = 0, duration = 0;
  bool is_open = false;  // The duration is that so far.
};

class SlowRanges {
 public:
  explicit SlowRanges(SlowRange rule) : rule_(std::move(rule)) {}

  // Takes the records from `from` to `until`, which a FrameBuilder has accepted.
  void Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
              const format::ClockMap& clock);

  // The longest of those found since the last call. Call it once all channels have been followed
  // up to `read_until`. An open range counts once it is `patience` over the limit, and again when
  // it ends.
  std::optional<Incident> TakeLongest(uint64_t read_until, uint64_t patience);

  // The process has had ranges, and none of them had the name.
  bool NameSeemsWrong() const { return has_other_names_ && !has_the_name_; }

 private:
  struct Begin {
    uint64_t time, task = 0;
    bool has_the_name = true, is_reported = false;
  };
  struct Stack {
    std::vector<Begin> begins;
    bool tasks_overlap = false;  // Two tasks have had ranges in it at once.
  };
  using StackKey = std::pair<uint32_t, uint64_t>;  // The thread and the domain.
  using Key = std::pair<format::Kind, uint64_t>;   // The begin's kind, and the id.
  struct End {
    Key key;
    uint64_t time;
  };
  struct Label {
    uint32_t reference = 0;
    bool has_the_name = false;
    uint64_t domain = 0;
  };

  // Every range comes this way, so no more of a record is decoded.
  struct Record {
    format::Kind kind;
    uint32_t tid;
    const Label& label;
    uint64_t time;
    uint64_t number;  // The task of a push or pop, and otherwise the id.
  };

  const Label& LabelOf(std::span<const uint64_t> dictionary, uint32_t reference);
  Stack& StackOf(const Record& record);
  void Take(const Record& record);
  void Push(const Record& record);
  void Pop(const Record& record);
  bool Close(const End& end);
  void Judge(const Begin& begin, uint64_t end, bool is_open = false);

  const SlowRange rule_;
  using Stacks = std::map<StackKey, Stack>;
  Stacks stacks_;
  Stacks::value_type* latest_stack_ = nullptr;
  std::map<Key, Begin> keyed_;
  // An end may be read before its begin, which is on another channel, but by one round at most.
  std::vector<End> early_ends_, earlier_ends_;
  std::array<Label, 64> labels_;  // Of the channel that is being followed.
  std::optional<Incident> longest_;
  bool has_the_name_ = false, has_other_names_ = false;
};

}  // namespace gpuprof
