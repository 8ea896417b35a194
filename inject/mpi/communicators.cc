#include "inject/mpi/communicators.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <numeric>

#include "collector/base/process_tables.h"
#include "inject/mpi/table.h"

namespace gpuprof::mpi {
namespace {

constexpr size_t kMostCommunicators = 1 << 16;
constexpr size_t kMostCounters = 1 << 16;  // For all communicators together.
constexpr uint64_t kLost = UINT64_MAX;

struct Communicator {
  uint64_t id;
  CommunicatorShape shape;
  bool has_world_order;
  Owner owner;
  uint64_t collectives = 0;
  bool lost_collectives = false, lost_receives = false;
  bool is_full = false;  // A message went uncounted, so no new counter can be trusted.
  int queries = 0;       // Threads that are asking MPI about it.
  Table<uint64_t> messages;
  Table<int> world_ranks;
  Neighbours* neighbours = nullptr;
};

using Lock = std::unique_lock<SpinLock>;
constinit SpinLock mutex;
constinit Table<Communicator*> communicators;
constinit Table<uint64_t> creations;  // AddByMembers's count for each set of members.
constinit size_t counters = 0;
constinit bool lost_all = false;
constinit std::atomic<bool> lost_any{false};
constinit int own_job_rank = 0;
constinit std::atomic<Communicator*> the_world{nullptr};  // It is never forgotten.

uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ hash >> 31) * 0xBF58476D1CE4E5B9 + value;
  hash = (hash ^ hash >> 29) * 0x94D049BB133111EB;
  // The top bit keeps an id from being 0 or the world's.
  return (hash ^ hash >> 32) | uint64_t{1} << 63;
}

Communicator* Find(Handle handle) {
  Communicator** found = communicators.Find(handle);
  return found != nullptr ? *found : nullptr;
}

// A request may outlive its communicator, whose handle may then be another's.
Communicator* FindAgain(const Transfer& transfer) {
  Communicator* found = Find(transfer.handle);
  return found != nullptr && found->id == transfer.communicator ? found : nullptr;
}

Communicator* Describe(Transfer& transfer, Communicator& its_own) {
  transfer.communicator = its_own.id;
  transfer.members = its_own.shape.size + (its_own.shape.is_inter ? its_own.shape.peers : 0);
  return &its_own;
}

Communicator* Describe(Transfer& transfer) {
  if (transfer.communicator != 0) return FindAgain(transfer);
  Communicator* found = Find(transfer.handle);
  if (found == nullptr) {
    static constinit bool said = false;
    if (!std::exchange(said, true)) {
      StoreRemark(
          {"some MPI calls are not matched across ranks: their communicator was created in "
           "a way that is not recorded, or is invalid"});
    }
    return nullptr;
  }
  return Describe(transfer, *found);
}

int AskWorldRank(Handle handle, Library::Group group, int rank) {
  int world_rank = -1;
  library.ToWorldRanks(handle, group, {&rank, 1}, &world_rank);
  return world_rank;
}

// Translates one rank, since asking for all at once takes quadratic time in Open MPI. Drops the
// lock while it asks MPI.
int JobRank(Communicator& communicator, Handle handle, int rank, Lock& lock) {
  if (rank < 0 || rank >= communicator.shape.peers) return -1;
  if (communicator.has_world_order) return rank;
  if (const int* known = communicator.world_ranks.Find(rank)) return *known;
  const auto group = communicator.owner == Owner::kWindow ? Library::Group::kWindow
                     : communicator.shape.is_inter        ? Library::Group::kRemote
                                                          : Library::Group::kLocal;
  ++communicator.queries;
  lock.unlock();
  const int world_rank = AskWorldRank(handle, group, rank);
  lock.lock();
  --communicator.queries;
  const int job_rank = world_rank < 0 ? -1 : world_rank;
  if (communicator.world_ranks.Find(rank) == nullptr) {
    if (int* place = communicator.world_ranks.Add(rank)) *place = job_rank;
  }
  return job_rank;
}

uint64_t KeyOf(const Transfer& message) {
  return uint64_t{message.IsReceive()} << 63 | static_cast<uint64_t>(message.rank) << 32 |
         static_cast<uint32_t>(message.tag);
}

// Returns null if the message is to have no number.
uint64_t* CounterOf(Communicator& communicator, const Transfer& message) {
  if (lost_all || message.peer < 0 || message.tag < 0) return nullptr;
  if (message.IsReceive() && communicator.lost_receives) return nullptr;
  uint64_t* counter = communicator.messages.Find(KeyOf(message));
  if (counter != nullptr) return *counter != kLost ? counter : nullptr;
  if (communicator.is_full) return nullptr;
  if (counters < kMostCounters) counter = communicator.messages.Add(KeyOf(message));
  communicator.is_full = counter == nullptr;
  counters += counter != nullptr ? 1 : 0;
  return counter;
}

void Add(Handle handle, uint64_t id, const CommunicatorShape& shape, bool has_world_order,
         Owner owner = Owner::kCommunicator) {
  ForgetCommunicator(handle);
  const Lock lock(mutex);
  if (communicators.Size() == kMostCommunicators) return;
  void* memory = std::malloc(sizeof(Communicator));
  Communicator** place = memory != nullptr ? communicators.Add(handle) : nullptr;
  if (place == nullptr) return std::free(memory);
  *place = new (memory) Communicator{id, shape, has_world_order, owner};
}

uint64_t HashOfMembers(Handle handle, Library::Group group, int size) {
  uint64_t hash = 0;
  int ranks[256], world_ranks[std::size(ranks)];
  for (int first = 0; first < size; first += std::size(ranks)) {
    const size_t count = std::min<size_t>(std::size(ranks), size - first);
    std::iota(ranks, ranks + count, first);
    library.ToWorldRanks(handle, group, {ranks, count}, world_ranks);
    for (const int rank : std::span(world_ranks, count)) hash = Mix(hash, rank);
  }
  return hash;
}

}  // namespace

void AddPredefinedCommunicators() {
  const CommunicatorShape world = library.ShapeOfWorld();
  own_job_rank = world.rank;
  if (!library.IsRunning()) return;  // A session has no predefined communicators.
  Add(library.World(), format::kWorldCommunicator, world, true);
  Add(library.Self(), Mix(2, own_job_rank), library.ShapeOf(library.Self()), false);
  const Lock lock(mutex);
  the_world = Find(library.World());
}

void AddressMessage(Transfer& message, Numbering numbering) {
  Lock lock(mutex);
  message.number = 0;
  Communicator* communicator = Describe(message);
  if (communicator == nullptr) return;
  message.peer = JobRank(*communicator, message.handle, message.rank, lock);
  if (numbering == Numbering::kNone) return;
  if (uint64_t* counter = CounterOf(*communicator, message)) {
    message.number = *counter + 1;
    if (numbering == Numbering::kTake) ++*counter;
  }
}

[[gnu::flatten]] std::optional<CommunicatorShape> CountCollective(Transfer& collective) {
  // A program must make a communicator's collectives one after another. So the lock is needed only
  // to find it, to keep it from being freed, and to read what has been lost.
  Communicator* world =
      collective.handle == library.World() && !lost_any ? the_world.load() : nullptr;
  Lock lock(mutex, std::defer_lock);
  if (world == nullptr) lock.lock();
  Communicator* communicator =
      world != nullptr ? Describe(collective, *world) : Describe(collective);
  if (communicator == nullptr) return std::nullopt;
  ++communicator->collectives;
  if (!lost_all && !communicator->lost_collectives) collective.number = communicator->collectives;
  collective.peer = communicator->shape.is_inter && collective.rank == library.ThisRoot()
                        ? own_job_rank
                        : JobRank(*communicator, collective.handle, collective.rank, lock);
  return communicator->shape;
}

void GiveBackNumber(const Transfer& message) {
  const Lock lock(mutex);
  Communicator* communicator = message.number != 0 ? FindAgain(message) : nullptr;
  if (uint64_t* counter = communicator != nullptr ? CounterOf(*communicator, message) : nullptr) {
    // Unless this was the latest message, later ones already have numbers that are one too high.
    *counter = *counter == message.number ? *counter - 1 : kLost;
    if (*counter == kLost) lost_any = true;
  }
}

void LoseCount(const Transfer& transfer) {
  const Lock lock(mutex);
  Communicator* communicator = FindAgain(transfer);
  if (communicator == nullptr) return;
  lost_any = true;
  if (transfer.HasWildcard()) {
    communicator->lost_receives = true;
  } else if (transfer.type == TransferType::kCollective ||
             transfer.type == TransferType::kSynchronising) {
    communicator->lost_collectives = true;
  } else if (uint64_t* counter = CounterOf(*communicator, transfer)) {
    *counter = kLost;
  }
}

bool HasLostCount(const Transfer& message) {
  if (!lost_any.load(std::memory_order_relaxed)) return false;
  const Lock lock(mutex);
  Communicator* communicator = FindAgain(message);
  return communicator != nullptr && CounterOf(*communicator, message) == nullptr;
}

void LoseAllCounts() {
  const Lock lock(mutex);
  lost_all = true;
  lost_any = true;
}

bool HasLostAllCounts() {
  if (!lost_any.load(std::memory_order_relaxed)) return false;
  const Lock lock(mutex);
  return lost_all;
}

void AddCopy(Handle created, const Transfer& creation, Owner owner) {
  Lock lock(mutex);
  const Communicator* parent = creation.number != 0 ? FindAgain(creation) : nullptr;
  const Communicator copy = parent != nullptr ? *parent : Communicator{};
  lock.unlock();
  if (parent == nullptr) return ForgetCommunicator(created);
  Add(created, Mix(creation.communicator, creation.number), copy.shape, copy.has_world_order,
      owner);
}

void AddDerived(Handle created, const Transfer& creation) {
  if (creation.number == 0) return ForgetCommunicator(created);
  // One call may make several communicators with no member in common, so the id needs a leader's
  // rank.
  const CommunicatorShape shape = library.ShapeOf(created);
  int leader = AskWorldRank(created, Library::Group::kLocal, 0);
  if (shape.is_inter) leader = std::min(leader, AskWorldRank(created, Library::Group::kRemote, 0));
  Add(created, Mix(Mix(creation.communicator, creation.number), leader), shape, false);
}

void AddByMembers(Handle created, uint64_t salt) {
  const CommunicatorShape shape = library.ShapeOf(created);
  uint64_t members = HashOfMembers(created, Library::Group::kLocal, shape.size);
  // The sum is the same on both sides.
  if (shape.is_inter) members += HashOfMembers(created, Library::Group::kRemote, shape.peers);
  const uint64_t key = Mix(members, salt);
  Lock lock(mutex);
  uint64_t* count = creations.Find(key);
  if (count == nullptr && creations.Size() < kMostCommunicators) count = creations.Add(key);
  const uint64_t id = count != nullptr ? Mix(key, ++*count) : 0;
  lock.unlock();
  if (id == 0) return ForgetCommunicator(created);
  Add(created, id, shape, false);
}

uint64_t IdOf(Handle communicator) {
  const Lock lock(mutex);
  const Communicator* found = Find(communicator);
  return found != nullptr ? found->id : 0;
}

uint64_t IdOfOperation(const Transfer& transfer) {
  // The last step keeps it from the id of a communicator, which is made from the like.
  return Mix(Mix(Mix(transfer.communicator, transfer.number), transfer.tag), 1);
}

Neighbours* NeighboursOf(Handle communicator) {
  const Lock lock(mutex);
  const Communicator* found = Find(communicator);
  return found != nullptr ? found->neighbours : nullptr;
}

Neighbours* KeepNeighbours(Handle communicator, Neighbours* neighbours) {
  const Lock lock(mutex);
  Communicator* found = Find(communicator);
  if (found != nullptr && found->neighbours == nullptr) return found->neighbours = neighbours;
  std::free(neighbours);
  return found != nullptr ? found->neighbours : nullptr;
}

void ForgetCommunicator(Handle communicator) {
  Lock lock(mutex);
  Communicator* found = Find(communicator);
  if (found == nullptr || found == the_world) return;
  communicators.Remove(communicator);
  while (found->queries != 0) {
    lock.unlock();
    Syscall(SYS_sched_yield);
    lock.lock();
  }
  counters -= found->messages.Size();
  found->messages.Clear();
  found->world_ranks.Clear();
  std::free(found->neighbours);
  std::free(found);
}

}  // namespace gpuprof::mpi
