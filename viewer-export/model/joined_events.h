// Events as reports and exports see them: begins are paired with ends, and operations with
// launches.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "viewer-export/model/allocation.h"
#include "viewer-export/model/label.h"
#include "viewer-export/model/time.h"
#include "viewer-export/model/transfer.h"

namespace gpuprof {

// A place in a thread's life. It orders events exactly, even where their times are equal.
struct Position {
  ThreadSerial thread;
  RunTime time;
  uint64_t order;

  auto operator<=>(const Position&) const = default;

  // The same place in the life of one of the thread's tasks, which has a serial of its own.
  Position In(Task task) const {
    return {ThreadSerial{Raw(thread) | uint64_t{Raw(task)} << 32}, time, order};
  }
};

// The number that the program attached to a range or mark, if any.
struct Payload {
  uint64_t bits = 0;
  format::PayloadType type{};

  auto operator<=>(const Payload&) const = default;
  bool IsKnown() const { return type != format::PayloadType::kNone; }
  std::string Text() const;
};

// The name of a range's category, or else its number. Empty if it has none.
Name CategoryOf(const Label& label);

// What the program attached to a range or mark.
struct Annotation {
  const Label* label;
  uint64_t payload, seq, op_id;
  uint16_t fields;
  Task task{};

  bool Has(format::Field field) const { return (fields & format::Bit(field)) != 0; }
  Payload TypedPayload() const {
    return Has(format::Field::kPayload) ? Payload{payload, label->payload_type} : Payload{};
  }
  // The name with the ", seq = N" and ", op_id = N" that it was given.
  std::string RawName() const;
};

struct Range {
  Annotation annotation;
  Tid tid;  // Where it began.
  RunTime start, end;
  int64_t self;  // For how long it was its thread's innermost range.
  bool nests;    // It was pushed. A started range has no parent and no children.
  bool open;     // It never ended, and `end` is the trace's last time.
  // Its extent on the thread where it began, not cut to the window.
  Position first, last;
  bool may_hold_calls;
  const Transfer* transfer = nullptr;  // What a call of NCCL's asks for. Valid during OnRange.
  int64_t unrecorded = 0;              // Its time between captures, if it was not cut to them.
  Tid end_tid{};                       // Where it ended, if that was on another thread.
  Task parent_task{};                  // That its task had worked for.
  // It was pushed by a task whose ranges overlap those of others on the thread. It is then like a
  // started range, but that it nests among its task's, and has their positions.
  bool is_concurrent = false;

  int64_t Duration() const { return (end - start) - unrecorded; }
};

// Or a record_function range. If it does not nest it is asynchronous, and has no self time.
struct TorchOperator {
  Range range;
  StackId stack;
  uint64_t allocated;  // Bytes, by it and by those inside it.
  // A record_function block is a range too, unless emit_nvtx has made one of it. This is then its
  // self time among ranges, which takes no account of operators.
  std::optional<int64_t> self_as_range{};

  std::optional<Range> AsRange() const {
    if (!self_as_range) return std::nullopt;
    Range block = range;
    block.self = *self_as_range;
    return block;
  }
};

// PyTorch allocated or freed memory.
struct MemoryChange {
  const Label* label;
  uint64_t address;
  uint64_t bytes;  // 0 for a free whose allocator did not say.
  RunTime time;
  Tid tid;
  StackId stack;
  bool is_free;
};

struct Mark {
  Annotation annotation;
  Tid tid;
  RunTime time;
  Position position;
};

struct Call {
  const Label* label;
  CorrelationId correlation;
  Position begin;
  RunTime end;
  int64_t self;  // Without the calls inside it.
  Tid tid;
  StackId stack;
  uint32_t result;
  bool open;    // `end` is the trace's last time, or the end of the call's capture.
  Task task{};  // That it was made for.

  RunTime Start() const { return begin.time; }
};

// An MPI call, or a kernel of NCCL's. For the kernel, `call` has the name of NCCL's call, the
// thread and stack of the launch, and the times on the GPU.
struct Communication {
  Call call;
  std::span<const Transfer> transfers;
  RunTime called_at;  // When the thread made the call.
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
  Tid tid;
  // Outermost first. Those whose name is also open at the graph's launch are left out, since they
  // hold the work already.
  std::vector<Enclosure> ranges, operators;

  auto operator<=>(const Origin&) const = default;
};

// An operation that something had to wait for.
struct Awaited {
  const Label* label = nullptr;  // Null if there is none.
  CorrelationId correlation{};
  RunTime end = RunTime::kMin;
  format::Kind kind{};
};

struct Operation {
  const Label* label;
  CorrelationId correlation;
  RunTime start, end;
  uint64_t bytes;
  GraphNodeId graph_node;
  uint32_t copies;  // That this one record covers.
  format::Kind kind;
  bool waits_are_known = false;    // The trace tells all that it waited for on other streams.
  Awaited awaited{};               // Of those, the last to end.
  const Origin* origin = nullptr;  // Of a graph's node, where that was recorded.
};

// The call that an operation is charged to: the one that captured it, or else its launch.
struct Caller {
  const Label* label = nullptr;  // Null if neither was recorded.
  StackId stack{};

  static Caller Of(const Operation& operation, const Call* launch) {
    if (operation.origin != nullptr) return {operation.origin->label, operation.origin->stack};
    return launch != nullptr ? Caller{launch->label, launch->stack} : Caller{};
  }
};

// A stream or a thread had to wait for the work of another stream.
struct Dependency {
  enum class Via : uint8_t { kEvent, kLegacyStream, kStream, kContext };

  Via via;
  CorrelationId waiter;            // The call that waits, or launches.
  std::optional<StreamId> stream;  // That waits. If none does, the call's thread does.
  CorrelationId record;            // For kEvent, the call that recorded the event.
  StreamId awaited_stream;
  Awaited awaited;  // None if no work was recorded there.
};

// A thread's time without a CPU, since the previous of these.
struct OffCpu {
  int64_t time = 0;
  uint32_t switches = 0, preemptions = 0;  // How often it gave up the CPU, and lost it.
  bool has_counts = false;
};

// Sockets that have nothing to do with each other can share a number, so only the latest write to
// that during a wait counts.
inline bool IsSocket(uint64_t pipe) {
  return (pipe & (format::kSocketOfPair | format::kConnection)) != 0;
}

// What ended a wait: a thread of any of the host's processes, or else whoever wrote to a pipe
// or read from it.
struct Waker {
  uint64_t pipe = 0;
  Tid tid{};
  bool is_inferred = false;
  Task task{};  // That the thread was in.

  bool IsKnown() const { return pipe != 0 || tid != Tid{}; }
  // Output often goes to a reader that has no trace, and a connection to such a server.
  bool MayHaveNoTrace() const { return (pipe & (format::kRoomInPipe | format::kConnection)) != 0; }
  bool IsUnsure() const { return is_inferred || MayHaveNoTrace(); }
  bool IsInputFromPipe() const { return pipe != 0 && !MayHaveNoTrace(); }
};

// A call to the C library that blocked, or a stretch in which a thread was seen not to run.
struct Wait : Call {
  int64_t cpu = 0;     // The part of it that had a CPU.
  int64_t folded = 0;  // It is a sample of so much time in waits that have no record.
  Waker waker{};
  std::optional<OffCpu> off_cpu{};  // Up to its end.
};

struct ThreadStart {
  Tid tid;
  RunTime time;  // It may lie before the window.
  Tid creator;   // 0 if it is not known.
};

// A write, or a read that made room.
struct PipeUse {
  Tid tid;
  RunTime time;
  uint64_t pipe;
  uint64_t input;  // Of a read: the pipe as a wait for its data has it. Otherwise 0.
};

// A task was suspended. It, or the one that it worked for, is `task`.
struct Await {
  RunTime start, end;
  StackId stack;
  Task task;
};

struct Sample {
  Tid tid;
  StackId stack;
  RunTime time;
  int64_t sampled;        // CPU time that the stack stands for.
  int64_t unsampled;      // Further CPU time since the thread's previous sample.
  format::State state{};  // kKernel, kGc, or none.
  std::optional<OffCpu> off_cpu{};
  Task task{};

  bool HasStack() const { return stack != StackId::kNone || sampled != 0; }
};

// A transfer of which a flight recorder may have discarded the call. It counts in no total.
struct KeptTransfer {
  enum class Kind : uint8_t {
    // A thread's latest collective, unless one of the thread's calls in the trace has a later one.
    kLatestCollective,
    // The last collective of a graph that is launched, or one without a name where a thread's
    // latest turns out to be captured. In any recording, and before all of NCCL's kernels.
    kGraphCollective,
    kUnfinishedRequests,
  };

  Kind kind;
  Transfer transfer;  // Its label has its call's name.
  Tid tid;
  RunTime time;
  CorrelationId launch;  // Of its graph, if it is in one.
  uint64_t count = 1;    // Of such requests.
};

// The names of a process's threads, devices and streams, by their numbers.
struct TrackNames {
  std::map<Tid, Name> threads, thread_aliases;
  std::map<DeviceId, Name> devices, device_aliases;
  std::map<StreamId, Name> streams;
  std::map<DeviceId, const Label*> device_labels;  // With their UUIDs, where those were recorded.
  Name process;                                    // Empty unless the program gave it one.

  // The program's name for a thread, or else the kernel's.
  Name OfThread(Tid tid) const;
};

}  // namespace gpuprof
