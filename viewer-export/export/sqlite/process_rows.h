#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>

#include "viewer-export/export/sqlite/schema.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof::sqlite {

// The ids that all processes in a file share.
struct Numbering {
  std::unordered_map<Name, int64_t> strings;
  int64_t last_stack = 0;
  int64_t last_sample = 0;
};

struct Device {
  Name name, uuid;
};

// Writes the events of one trace.
class ProcessRows {
 public:
  // No other process in the file has this `pid`, or these correlation ids.
  ProcessRows(const TraceContext& context, Pid pid, uint64_t first_correlation, Schema& tables,
              Numbering& numbering);

  void Add(const Range& range);
  void Add(const Mark& mark);
  void Add(const TorchOperator& op);
  void Add(const Allocation& block);
  void Add(const Communication& communication);
  void Add(const Polls& polls);
  void Add(const Sample& sample);
  void Add(const Operation& operation);
  void Add(const Dependency& dependency);
  void AddCudaCall(const Call& call);
  void AddWait(const Call& wait);
  // Describes the process, and its threads and streams. Returns its devices, by number.
  std::map<DeviceId, Device> Finish();

 private:
  struct KernelNames {
    int64_t demangled, brief, mangled;
  };

  // The launches in which a graph's node had one origin.
  struct NodeRuns {
    CorrelationId first, last;
    int64_t stack;
  };

  uint64_t GlobalPid() const { return uint64_t{Raw(pid_)} << 24; }
  uint64_t GlobalTid(Tid tid) const { return GlobalPid() | (Raw(tid) & 0xFFFFFF); }
  Value Correlation(CorrelationId id) const {
    return If(id != CorrelationId::kNone, first_correlation_ + Raw(id));
  }
  int64_t StringId(Name text);
  // Adds a stack to `table` unless it is there. With a `call`, that is its innermost frame.
  int64_t ChainId(Table& table, StackId stack, const Label* call);
  Value ChainOf(Table& table, const Call& call);
  int64_t DomainId(const Label& label);
  void AddAnnotation(const Annotation& note, EventType type, Tid tid, RunTime start,
                     const Value& end, bool open);
  void NoteOrigin(const Operation& operation, const Origin& origin);
  void AddNode(GraphNodeId node, const NodeRuns& runs);
  const KernelNames& NamesOf(const Label& kernel);

  const TraceContext& context_;
  Pid pid_;
  uint64_t first_correlation_;
  Schema& tables_;
  Numbering& numbering_;

  std::unordered_map<const Table*, std::unordered_map<uint64_t, int64_t>> chains_;
  std::unordered_map<Name, KernelNames> kernels_;
  std::unordered_map<Name, int64_t> domains_;
  std::set<std::pair<int64_t, uint32_t>> categories_;
  std::map<GraphNodeId, NodeRuns> graph_nodes_;  // Not yet written.
  std::set<Tid> mpi_threads_;
  std::map<StreamId, uint32_t> stream_contexts_;
  std::map<DeviceId, Device> devices_;
};

}  // namespace gpuprof::sqlite
