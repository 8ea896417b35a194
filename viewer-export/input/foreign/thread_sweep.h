// Turns the items of one process, in order of their starts, into the events of a trace. It keeps
// what is open on each thread, which gives the order of the ends, each call's stack, and what each
// kernel of NCCL's was launched for.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "viewer-export/input/foreign/recording.h"
#include "viewer-export/input/trace_writer.h"

namespace gpuprof::foreign {

// An imported trace's clock is the wall clock plus this, so that no time is negative.
inline constexpr int64_t kHostTimeBias = 2 * kLatestTime;

inline HostTime ToHostTime(int64_t epoch, int64_t time) {
  return HostTime{static_cast<uint64_t>(epoch) + time + kHostTimeBias};
}

class ThreadSweep {
 public:
  ThreadSweep(Recording& recording, RecordedProcess& process, TraceWriter& writer);

  void Add(Item item);
  void Finish();

 private:
  // An end that is yet to be written.
  struct End {
    int64_t time;
    uint64_t order;  // Of its begin, which is also the id of a range or operator that needs one.
    format::Kind kind;
    Tid tid;
    uint64_t value;  // The label of a pop, or the result of a call.

    bool operator<(const End& other) const {  // The later one waits.
      return time != other.time ? time > other.time : order < other.order;
    }
  };
  // A range, an operator or a call of Python's, until its end.
  struct Scope {
    int64_t end;
    StackRef stack;
    TransferRef transfer{};
    LabelRef label{};
  };
  struct Thread {
    Tid tid{};
    std::priority_queue<End> ends;
    std::vector<Scope> code, scopes;              // Stacks of source lines, and of names.
    std::map<Name, std::vector<int64_t>> pushed;  // The ends of each domain's ranges.
    std::vector<int64_t> calls;
    std::vector<std::pair<Tid, int64_t>> lanes;  // For calls that overlap, each with its last end.
    std::optional<DescribedTransfer> asked;      // Of NCCL, since its latest launch.
    bool is_capturing = false;
  };
  // A forward operator, for the backward ones that have its number.
  struct Forward {
    uint64_t number = UINT64_MAX;
    Tid tid{};
    StackRef stack{};
    bool has_lines = false;
  };

  void CloseBefore(Thread& thread, const Item& next);
  void WriteEnd(Thread& thread);
  void AwaitEnd(Thread& thread, const Item& item, format::Kind kind, uint64_t value = 0);
  void AddRange(Thread& thread, Item item);
  void AddOperator(Thread& thread, const Item& item);
  void AddCall(Thread& thread, Item item);
  void AddMemoryChange(Thread& thread, Item item);
  void OpenScope(Thread& thread, const Item& item, StackRef caller);
  Tid LaneFor(Thread& thread, const Item& call);
  void NoteNcclRange(Thread& thread, const Item& range);
  void AddKernelTransfer(Thread* thread, const Item& kernel, int64_t time, StackRef stack);
  void Number(Item& transfer);

  static StackRef StackOf(const Thread& thread, const Item& item);
  void Write(const Item& item, int64_t time, uint32_t track = 0);
  TraceWriter::LabelId IdOf(LabelRef label);
  StackId IdOf(StackRef stack);

  Recording& recording_;
  RecordedProcess& process_;
  TraceWriter& writer_;
  std::unordered_map<Tid, Thread> threads_;
  uint64_t begun_ = 0, unnumbered_ = 0, addresses_ = 0;
  uint32_t lane_count_ = 0;
  std::vector<Forward> forwards_;  // The latest, by their numbers modulo its size.
  // The addresses made up for live blocks, by their place and size.
  std::map<std::pair<LabelRef, uint64_t>, std::vector<uint64_t>> blocks_;
  format::IndexMap label_ids_, stack_ids_;
  std::vector<FieldValue> values_;
};

}  // namespace gpuprof::foreign
