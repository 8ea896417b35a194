// What reports and exports see of a trace. Times are nanoseconds since the run began.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "viewer-export/model/allocation.h"
#include "viewer-export/model/captures.h"
#include "viewer-export/input/gprof/event_decoder.h"
#include "viewer-export/model/label.h"
#include "viewer-export/input/gprof/trace_file.h"
#include "viewer-export/model/transfer.h"

namespace gpuprof {

class RankWaits;
class StackNames;

// The part of a run to read. Ranges are cut to it; other events count if they begin in it.
struct Window {
  int64_t from = -kMaxTime;
  int64_t to = 4 * kMaxTime;  // Exclusive.

  bool Contains(int64_t time) const { return time >= from && time < to; }
  int64_t Clamp(int64_t time) const { return std::clamp(time, from, to); }
};

// A place in a thread's life. It orders events exactly, even where their times are equal.
struct Position {
  uint64_t thread;  // Unlike a tid, never reused.
  int64_t time;
  uint64_t order;

  auto operator<=>(const Position&) const = default;
};

// What the program attached to a range or mark.
struct Annotation {
  const Label* label;
  uint64_t payload, seq, op_id;
  uint16_t fields;

  bool Has(format::Field field) const { return (fields & format::Bit(field)) != 0; }
  // The name with the ", seq = N" and ", op_id = N" that it was given.
  std::string RawName() const;
};

struct Range {
  Annotation annotation;
  uint32_t tid;  // Where it began.
  int64_t start, end;
  int64_t self;  // For how long it was its thread's innermost range.
  bool nests;    // It was pushed. A started range has no parent and no children.
  bool open;     // It never ended, and `end` is the trace's last time.
  // Its extent on the thread where it began, not cut to the window.
  Position first, last;
  bool may_hold_calls;
  const Transfer* transfer = nullptr;  // What a call of NCCL's asks for. Valid during OnRange.
};

// Or a record_function range. If it does not nest it is asynchronous, and has no self time.
struct TorchOperator {
  Range range;
  StackId stack;
  uint64_t allocated;  // Bytes, by it and by those inside it.
};

// PyTorch allocated or freed memory.
struct MemoryChange {
  const Label* label;
  uint64_t address;
  uint64_t bytes;  // 0 for a free whose allocator did not say.
  int64_t time;
  uint32_t tid;
  StackId stack;
  bool is_free;
};

struct Mark {
  Annotation annotation;
  uint32_t tid;
  int64_t time;
  Position position;
};

struct Call {
  const Label* label;
  uint64_t correlation;
  Position begin;
  int64_t end;
  int64_t self;  // Without the calls inside it.
  uint32_t tid;
  StackId stack;
  uint32_t result;
  bool open;  // `end` is the trace's last time, or the end of the call's capture.

  int64_t Start() const { return begin.time; }
};

// An MPI call, or a kernel of NCCL's. For the kernel, `call` has the name of NCCL's call, the
// thread and stack of the launch, and the times on the GPU.
struct Communication {
  Call call;
  std::span<const Transfer> transfers;
  int64_t called_at;  // When the thread made the call.
};

// Calls that found nothing to do. `call` reaches from the first to the last.
struct Polls {
  Call call;
  uint64_t count, total, shortest, longest;
};

// What added a node to a graph: a call, and the ranges and operators that it was made in.
struct Origin {
  struct Enclosure {
    const Label* label;  // An operator's has a `scope`.
    StackId stack;       // Of an operator.

    auto operator<=>(const Enclosure&) const = default;
  };

  const Label* label;  // As that of the call.
  StackId stack;
  uint32_t tid;
  // Outermost first. Those whose name is also open at the graph's launch are left out, since they
  // hold the work already.
  std::vector<Enclosure> ranges, operators;

  auto operator<=>(const Origin&) const = default;
};

// An operation that something had to wait for.
struct Awaited {
  const Label* label = nullptr;  // Null if there is none.
  uint64_t correlation = 0;
  int64_t end = INT64_MIN;
  format::Kind kind{};
};

struct Operation {
  const Label* label;
  uint64_t correlation;
  int64_t start, end;
  uint64_t bytes;
  uint64_t graph_node;
  uint32_t copies;  // That this one record covers.
  format::Kind kind;
  bool waits_are_known = false;    // The trace tells all that it waited for on other streams.
  Awaited awaited{};               // Of those, the last to end.
  const Origin* origin = nullptr;  // Of a graph's node, where that was recorded.
};

// The call that an operation is charged to: the one that captured it, or else its launch.
struct Caller {
  const Label* label = nullptr;  // Null if neither was recorded.
  StackId stack = 0;

  static Caller Of(const Operation& operation, const Call* launch) {
    if (operation.origin != nullptr) return {operation.origin->label, operation.origin->stack};
    return launch != nullptr ? Caller{launch->label, launch->stack} : Caller{};
  }
};

// A stream or a thread had to wait for the work of another stream.
struct Dependency {
  enum class Via : uint8_t { kEvent, kLegacyStream, kStream, kContext };

  Via via;
  uint64_t waiter;                 // The correlation id of the call that waits, or launches.
  std::optional<uint32_t> stream;  // That waits. If none does, the call's thread does.
  uint64_t record;                 // For kEvent, the correlation id of the record, or else 0.
  uint32_t awaited_stream;
  Awaited awaited;  // None if no work was recorded there.
};

struct Sample {
  uint32_t tid;
  StackId stack;
  int64_t time;
  int64_t sampled;    // CPU time that the stack stands for.
  int64_t unsampled;  // Further CPU time since the thread's previous sample.

  bool HasStack() const { return stack != 0 || sampled != 0; }
};

// The names of a process's threads, devices and streams, by their numbers.
struct TrackNames {
  std::map<uint32_t, Name> threads, thread_aliases, devices, device_aliases, streams;
  std::map<uint32_t, const Label*> device_labels;  // With their UUIDs, where those were recorded.
  Name process;                                    // Empty unless the program gave it one.
};

// Valid from an observer's Begin to its End, as are the labels and stacks in the events.
struct TraceContext {
  const TraceFile& file;
  StackNames& stacks;
  const TrackNames& names;  // Complete only at End.
  // Ranges, operators and waits come once for each capture that they are in, cut to it.
  std::shared_ptr<const Captures> captures;
  mutable std::optional<bool> has_gpu_work{}, has_transfers{};
  mutable std::shared_ptr<RankWaits> waits{};  // For the reports that need them to share.

  // These look ahead.
  bool HasGpuWork() const;
  bool HasTransfers() const;
};

// Receives one trace at a time. Ranges and calls come as they end, in order only within a thread.
// Operations and unreported launches come after all else, in the order of their starts.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void Begin(const TraceContext& /*trace*/) {}
  virtual void OnRange(const Range& /*range*/) {}
  virtual void OnOperator(const TorchOperator& /*op*/) {}
  virtual void OnMemoryChange(const MemoryChange& /*change*/) {}
  // CUDA's and PyTorch's, each matched to its free. They come in no order, after ranges and calls.
  virtual void OnAllocation(const Allocation& /*block*/) {}
  virtual void OnMark(const Mark& /*mark*/) {}
  virtual void OnCall(const Call& /*call*/) {}  // Of CUDA.
  virtual void OnCommunication(const Communication& /*communication*/) {}
  virtual void OnPolls(const Polls& /*polls*/) {}  // Of MPI.
  // A loop that waits for the GPU by asking about an event or a stream.
  virtual void OnQueries(const Polls& /*queries*/) {}
  // A call to the C library that blocked, or a stretch in which a thread was seen not to run.
  virtual void OnWait(const Call& /*wait*/) {}
  virtual void OnSample(const Sample& /*sample*/) {}
  // May come twice for a thread, and before its last events.
  virtual void OnThreadEnd(uint32_t /*tid*/, int64_t /*time*/) {}
  // `launch` is null if it was not recorded. It may lie before the window.
  virtual void OnOperation(const Operation& /*operation*/, const Call* /*launch*/) {}
  // A call that started GPU work for which no record came: unfinished, or lost.
  virtual void OnUnreportedLaunch(const Call& /*launch*/) {}
  // These come after ranges and calls, and before operations, in the order of the waiting calls.
  virtual void OnDependency(const Dependency& /*dependency*/) {}
  virtual void End() {}
  // After the End of a rank's last trace, for what its processes share, such as a device.
  virtual void EndRank() {}
};

}  // namespace gpuprof
