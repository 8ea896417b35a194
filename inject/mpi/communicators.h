// The communicators that we saw created, with the counters that number their transfers. For any
// thread. Windows and files are kept as communicators too.
//
// The reader matches transfers across ranks by communicator id and number, and every member works
// both out by itself. An id is a hash of the parent's id and of the number of the collective that
// made the communicator. Collectives are numbered in order. Messages are numbered for each
// direction, peer and tag, within which MPI keeps their order. Once a count may be wrong, later
// transfers get no number, so that none is matched wrongly.
#pragma once

#include <optional>

#include "collector/format/schema.h"
#include "inject/mpi/library.h"

namespace gpuprof::mpi {

using format::TransferType;

// As in trace.proto. Negative ranks and tags, and a number of 0, stand for none.
struct Transfer {
  TransferType type = TransferType::kNone;
  bool blocking = false;
  Handle handle = 0;          // The communicator's handle.
  uint64_t communicator = 0;  // 0 if we do not know it.
  uint32_t members = 0;
  int rank = -1;  // The other side or the root, as the communicator numbers it.
  int peer = -1;  // The same process, as the job numbers it.
  int64_t tag = -1;
  uint64_t number = 0;
  uint64_t bytes = 0;

  bool IsReceive() const { return type == TransferType::kReceive; }
  bool HasWildcard() const { return IsReceive() && (rank < 0 || tag < 0); }
};

// Call this once MPI runs, and again after MPI_Init if a session came first. The reader turns this
// world's ranks and ids into the job's.
void AddPredefinedCommunicators();

enum class Numbering : uint8_t { kNone, kPeek, kTake };
// Fills in a message's communicator, peer and number, from its handle, rank and tag.
void AddressMessage(Transfer& message, Numbering numbering);

// Fills in a collective's communicator, number and root. Returns nothing for an unknown
// communicator.
std::optional<CommunicatorShape> CountCollective(Transfer& collective);

// For a message that was cancelled, so that the next takes its place.
void GiveBackNumber(const Transfer& message);
// For a transfer that may or may not have happened: those like it have no numbers from now on.
void LoseCount(const Transfer& transfer);
bool HasLostCount(const Transfer& message);
// For when some calls have bypassed our hooks.
void LoseAllCounts();
bool HasLostAllCounts();

enum class Owner : uint8_t { kCommunicator, kWindow, kFile };
// `creation` is the parent's collective that made the communicator. A copy has its parent's
// members, and need not be usable yet.
void AddCopy(Handle created, const Transfer& creation, Owner owner);
void AddDerived(Handle created, const Transfer& creation);
// For a communicator whose members share no collective. `salt` is anything else that they agree on.
void AddByMembers(Handle created, uint64_t salt);
uint64_t IdOf(Handle communicator);  // 0 if unknown.
// An id that all sides of this numbered transfer share, and no communicator has.
uint64_t IdOfOperation(const Transfer& transfer);

struct Neighbours;
Neighbours* NeighboursOf(Handle communicator);  // Null until they are kept.
// Takes charge of memory from malloc. Returns it, or null if the communicator is unknown.
Neighbours* KeepNeighbours(Handle communicator, Neighbours* neighbours);

// Call this before MPI frees the communicator.
void ForgetCommunicator(Handle communicator);

}  // namespace gpuprof::mpi
