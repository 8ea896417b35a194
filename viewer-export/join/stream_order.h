// Works out which operation each stream and thread waited for, from the calls that order streams.
//
// Correlation ids give the order in which all threads made their calls. Going through them, each
// stream has a *tail*: the operation after which all that was put into it so far is done. A record
// gives the event its stream's tail, and a wait makes the event's part of the waiting stream's. The
// legacy stream and its context's blocking streams take each other's tails unasked.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>

#include "viewer-export/base/sorter.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

class StreamOrder {
 public:
  explicit StreamOrder(const Captures& captures) : captures_(captures) {}

  // Takes kStream, and the kinds that have SyncField.
  void Add(const Event& event);

  // Call these after all that, the second with rising ids. It gives the operations of one call what
  // they waited for, and delivers the dependencies up to that call.
  void Sort() { syncs_.Sort(); }
  void Join(CorrelationId correlation, const Call* launch, std::span<Operation> operations,
            Window window, EventHandler& output);

 private:
  struct Sync {
    CorrelationId call;
    uint64_t event;
    RunTime time;
    const Label* label;
    format::Kind kind;

    bool operator<(const Sync& other) const { return call < other.call; }
  };
  struct Tail {
    Awaited last;
    bool is_certain = true;  // Or else it includes a wait for something that was not recorded.

    void Add(const Tail& other);
  };
  struct Stream {
    format::StreamType type{};
    uint32_t context = 0;
    Tail tail;
    bool has_waited = false;      // For an event, since its latest operation.
    uint64_t unknown_waits = 0;   // How many of `unknown_waits_` its tail includes.
    uint64_t legacy_entries = 0;  // Likewise for the entries of its context's legacy stream.
  };
  struct Context {
    std::optional<StreamId> legacy;
    uint64_t legacy_entries = 0;
    std::set<StreamId> ahead_of_legacy;  // Blocking streams with work since the legacy stream's.
    Awaited last;
  };
  struct Recorded {
    Tail tail;
    CorrelationId call;
    StreamId stream;
  };
  // Where the dependencies of one call go. Null outside the window.
  struct Waiter {
    CorrelationId call;
    EventHandler* output;
  };

  void Apply(const Sync& sync, Waiter waiter);
  void WaitForEvent(const Sync& sync, Waiter waiter);
  Stream& Enqueue(StreamId id, Waiter waiter);
  void Run(StreamId id, Operation& first, const Operation& last, Waiter waiter);

  const Captures& captures_;
  RunTime capture_end_ = RunTime::kMin;  // Of the capture that `events_` are from.
  bool is_empty_ = true;
  Sorter<Sync> syncs_;
  std::unordered_map<StreamId, Stream> streams_;
  std::unordered_map<uint32_t, Context> contexts_;
  std::unordered_map<uint64_t, Recorded> events_;  // By handle.
  uint64_t unknown_waits_ = 0;                     // By streams that the trace does not name.
};

}  // namespace gpuprof
