// The MPI in this process: everything that differs between Open MPI and MPICH, and the few local
// queries that we make. Each query needs valid handles, since MPI aborts the job otherwise.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "inject/mpi/functions.h"

namespace gpuprof::mpi {

// A pointer in Open MPI, and an int in MPICH.
using Handle = Word;

struct Status {
  int source, tag;
  uint64_t bytes;
  bool cancelled;
};

// Room for an MPI_Status of either kind.
struct StatusRoom {
  uint64_t words[3];
};

struct CommunicatorShape {
  int rank, size;  // In the local group.
  int peers;       // The size of the group that ranks in arguments refer to.
  bool is_inter;
};

// How many neighbours a process has in a communicator.
struct Topology {
  enum Kind : uint8_t { kNone, kCartesian, kGraph, kDistributedGraph };

  Kind kind = kNone;
  size_t sources = 0, targets = 0;
};

class Library {
 public:
  // Identifies the MPI that holds the function `anchor`. Returns false, with a warning, if we do
  // not know its ABI.
  bool Identify(const void* anchor);

  bool Holds(const void* code) const { return code_start_ <= code && code < code_end_; }
  bool HasMpi4() const { return has_mpi4_; }  // Or some of it, as an extension.
  bool IsRunning() const;                     // Between MPI_Init and MPI_Finalize.
  // Without MPI_Init, an open session tells which processes are the world. A few are remembered.
  void AddSession(Handle session);
  void RemoveSession(Handle session);
  bool HasSession() const { return AnySession() != 0; }

  Handle AsHandle(Word argument) const { return is_mpich_ ? uint32_t(argument) : argument; }
  Handle HandleAt(Word array, size_t index = 0) const {
    return is_mpich_ ? reinterpret_cast<const uint32_t*>(array)[index]
                     : reinterpret_cast<const Word*>(array)[index];
  }
  Handle World() const { return world_; }
  Handle Self() const { return self_; }
  Handle NoCommunicator() const { return no_communicator_; }
  Handle NoRequest() const { return no_request_; }
  int NoProcess() const { return is_mpich_ ? -1 : -2; }
  int ThisRoot() const { return is_mpich_ ? -3 : -4; }  // MPI_ROOT
  int ExclusiveLock() const { return is_mpich_ ? 234 : 1; }
  bool IsInPlace(Word buffer) const { return buffer == (is_mpich_ ? ~Word{0} : 1); }
  bool IgnoresStatus(Word status) const { return status == (is_mpich_ ? 1 : 0); }
  Status StatusAt(Word array, size_t index = 0) const;

  // Returns 0 for the null datatype, and for a handle that is recognisably no datatype.
  uint64_t SizeOf(Handle datatype) const;
  CommunicatorShape ShapeOf(Handle communicator) const;
  int CountParents() const;  // The processes that spawned this one's world, if any did.
  CommunicatorShape ShapeOfWorld() const;

  Topology TopologyOf(Handle communicator) const;
  // Gives the sources and then the targets, in the order of their blocks. `room` is as long.
  void ListNeighbours(Handle communicator, const Topology& topology, int* ranks, int* room) const;

  int SizeOfGroup(Handle group) const;  // 0 for a handle that is recognisably no group.
  int RankInWindow(Handle group, int member, Handle window) const;  // Negative if it has none.

  enum class Group : uint8_t { kLocal, kRemote, kWindow };
  // Translates ranks. The result is negative for a process that is not in this one's world.
  void ToWorldRanks(Handle communicator, Group group, std::span<const int> ranks, int* out) const;

 private:
  using Query = int (*)(Handle, void*);

  bool MayBeValid(Handle handle, Handle null) const;  // `null` is the null handle of its kind.
  Handle AnySession() const;
  bool GetWorldGroup(Handle* group) const;

  bool is_mpich_ = false, has_mpi4_ = false;
  const void *code_start_ = nullptr, *code_end_ = nullptr;
  Handle world_ = 0, self_ = 0, no_communicator_ = 0, no_request_ = 0, no_datatype_ = 0,
         no_group_ = 0;
  std::atomic<Handle> sessions_[16] = {};
  int (*initialized_)(int*) = nullptr;
  int (*finalized_)(int*) = nullptr;
  int (*get_parent_)(Handle*) = nullptr;
  Query type_size_ = nullptr, rank_ = nullptr, size_ = nullptr, remote_size_ = nullptr,
        test_inter_ = nullptr, group_ = nullptr, remote_group_ = nullptr, window_group_ = nullptr,
        group_size_ = nullptr, group_rank_ = nullptr, topology_ = nullptr, dimensions_ = nullptr;
  int (*shift_)(Handle, int, int, int*, int*) = nullptr;
  int (*graph_degree_)(Handle, int, int*) = nullptr;
  int (*graph_neighbours_)(Handle, int, int, int*) = nullptr;
  int (*degrees_)(Handle, int*, int*, int*) = nullptr;
  int (*neighbours_)(Handle, int, int*, int*, int, int*, int*) = nullptr;
  int (*group_of_set_)(Handle, const char*, Handle*) = nullptr;
  int (*translate_)(Handle, int, const int*, Handle, int*) = nullptr;
  int (*free_group_)(Handle*) = nullptr;
};

inline constinit Library library;

}  // namespace gpuprof::mpi
