// The transfers behind MPI's request and message handles. For any thread.
//
// A handle can stand for several requests: MPI gives all sends that complete at once the same one,
// and may give a handle to another thread before the wait that freed it has returned to us. So a
// wait takes the newest of those that were there when it began.
#pragma once

#include <optional>

#include "inject/mpi/communicators.h"
#include "inject/mpi/table.h"
#include "inject/mpi/transfer_list.h"

namespace gpuprof::mpi {

struct Request {
  Transfer transfer;   // Its type is kNone if there is nothing to say when it completes.
  TransferList parts;  // Further transfers. Whoever removes the request frees them.
  bool is_persistent = false;
  bool is_active = true;
  bool is_cancelled = false;  // The program has called MPI_Cancel.
  uint32_t slot = 0;  // From 1, set by Add. Another request gets it only when this one is removed.
  bool counts_starts = false;
  uint32_t partitions = 0, ready = 0;  // Of a partitioned send, which starts once all are ready.

  // For a persistent operation that is matched once, by the number that it has now. Ranks may start
  // several in any order, so each becomes a communicator of its own, and numbers its starts.
  void CountOwnStarts();
  // Numbers a persistent request's transfers for MPI_Start.
  void Restart();
};

// For a request whose outcome we will never see.
void Abandon(const Request& request);

class Requests {
 public:
  // The time that Finish takes as `as_of`. Read it before the call that may free handles.
  uint64_t Now() const { return added_.load(std::memory_order_relaxed); }

  // Returns the request's slot. If there is no room, abandons the request and returns 0.
  uint32_t Add(Handle handle, const Request& request);

  // Returns the request as it was, and removes it. A persistent request only becomes inactive,
  // unless it was `freed`.
  std::optional<Request> Finish(Handle handle, uint64_t as_of, bool freed);

  // For a handle that the program holds.
  std::optional<Request> Find(Handle handle);
  void Replace(Handle handle, const Request& request);
  // Marks so many partitions as ready. Returns the send if they were its last.
  std::optional<Transfer> MarkReady(Handle handle, uint32_t count);

 private:
  struct Node {
    Request request;
    uint64_t serial;
    Node* older;
  };

  SpinLock mutex_;
  Table<Node*> newest_;
  Node* spare_ = nullptr;
  size_t allocated_ = 0;
  std::atomic<uint64_t> added_{0};
};

inline constinit Requests requests, matched_messages;

}  // namespace gpuprof::mpi
