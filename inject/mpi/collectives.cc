// Collectives, including those that create communicators. The numbers here are places in the
// argument lists of the MPI standard. An argument that is not significant is never looked at.
#include "inject/mpi/call.h"
#include "inject/mpi/hooks.h"

namespace gpuprof::mpi {
namespace {

class Collective {
 public:
  // The root, if there is one, comes just before the communicator.
  enum Root : uint8_t { kUnrooted, kRooted };

  Collective(Call& call, size_t communicator, Root root = kUnrooted)
      : call_(call),
        transfer_{.type = TransferType::kCollective,
                  .blocking = call.Blocks(),
                  .handle = call.HandleIn(communicator),
                  .rank = root == kRooted ? call.Int(communicator - 1) : -1},
        shape_(CountCollective(transfer_)),
        root_(root) {}

  // Whether this process has data of its own in the collective. That is not so in the root's group
  // of an intercommunicator, and we cannot tell for an unknown communicator.
  bool HasData() const { return shape_ && (root_ == kUnrooted || transfer_.rank >= 0); }
  bool IsRoot() const {
    return shape_ && transfer_.rank == (shape_->is_inter ? library.ThisRoot() : shape_->rank);
  }
  CommunicatorShape GetShape() const { return shape_.value_or(CommunicatorShape{}); }
  const Transfer& GetTransfer() const { return transfer_; }

  // `bytes` is called if HasData, and an event may show it.
  template <typename Bytes>
  int Run(Bytes bytes) {
    if (HasData() && call_.MayBeSeen()) transfer_.bytes = bytes();
    return call_.ForwardTransfer(transfer_);
  }

  // For a collective that gives every member something of every other's, unless its result is
  // empty.
  template <typename Bytes, typename NeedsAll>
  int RunSynchronising(Bytes bytes, NeedsAll needs_all) {
    if (HasData() && call_.MayBeSeen()) transfer_.bytes = bytes();
    if (shape_ && !shape_->is_inter && needs_all()) transfer_.type = TransferType::kSynchronising;
    return call_.ForwardTransfer(transfer_);
  }
  template <typename Bytes>
  int RunSynchronising(Bytes bytes) {
    return RunSynchronising(bytes, [&] { return transfer_.bytes != 0; });
  }

 private:
  Call& call_;
  Transfer transfer_;
  const std::optional<CommunicatorShape> shape_;
  const Root root_;
};

uint64_t NoBytes() { return 0; }

// The bytes that a count argument and the datatype after it describe.
uint64_t Block(const Call& call, size_t count) { return call.Bytes(call.Count(count), count + 1); }

uint64_t Sum(const Call& call, size_t counts, int size) {
  uint64_t sum = 0;
  for (int i = 0; i < size; ++i) sum += call.CountAt(counts, i);
  return sum;
}

bool NoneIsEmpty(const Call& call, size_t counts, int size) {
  for (int i = 0; i < size; ++i) {
    if (call.CountAt(counts, i) == 0) return false;
  }
  return true;
}

bool InPlace(const Call& call, size_t buffer = 0) { return library.IsInPlace(call[buffer]); }

// This process's bytes, in the calls that gather or exchange equal blocks.
uint64_t OwnBlock(const Call& call) { return Block(call, InPlace(call) ? 4 : 1); }

// This process's bytes, in the calls that gather unequal blocks.
uint64_t OwnUnequalBlock(const Call& call, const Collective& collective) {
  if (!InPlace(call)) return Block(call, 1);
  return call.Bytes(call.CountAt(4, collective.GetShape().rank), 6);
}

// The communicator that the call made. Empty if it failed, or gave MPI_COMM_NULL.
std::optional<Handle> Created(const Call& call, size_t argument, int result) {
  if (result != 0 || library.HandleAt(call[argument]) == library.NoCommunicator()) return {};
  // Libraries that are loaded late tend to begin by making a communicator of their own.
  if (library.HasMpi4()) RedirectMpi4Imports();
  return library.HandleAt(call[argument]);
}

int DuplicateInto(Call& call, size_t argument) {
  Collective creation(call, 0);
  const int result = creation.Run(NoBytes);
  if (const auto created = Created(call, argument, result)) {
    AddCopy(*created, creation.GetTransfer(), Owner::kCommunicator);
  }
  return result;
}

}  // namespace

int Barrier(Call& call) {
  return Collective(call, 0).RunSynchronising(NoBytes, [] { return true; });
}

int Bcast(Call& call) {
  Collective bcast(call, 4, Collective::kRooted);
  if (bcast.HasData() || !bcast.IsRoot()) return bcast.Run([&] { return Block(call, 1); });
  Transfer from_other_group = bcast.GetTransfer();
  from_other_group.bytes = Block(call, 1);
  return call.ForwardTransfer(from_other_group);
}

int Reduce(Call& call) {
  return Collective(call, 6, Collective::kRooted).Run([&] { return Block(call, 2); });
}

int Allreduce(Call& call) {
  return Collective(call, 5).RunSynchronising([&] { return Block(call, 2); });
}

int Scan(Call& call) {
  return Collective(call, 5).Run([&] { return Block(call, 2); });
}

int ReduceScatter(Call& call) {
  Collective all(call, 5);
  return all.RunSynchronising(
      [&] { return call.Bytes(Sum(call, 2, all.GetShape().size), 3); },
      [&] { return all.GetTransfer().bytes != 0 && NoneIsEmpty(call, 2, all.GetShape().size); });
}

int ReduceScatterBlock(Call& call) {
  Collective all(call, 5);
  return all.RunSynchronising([&] { return Block(call, 2) * all.GetShape().size; });
}

int Gather(Call& call) {
  return Collective(call, 7, Collective::kRooted).Run([&] { return OwnBlock(call); });
}

int Gatherv(Call& call) {
  Collective gather(call, 8, Collective::kRooted);
  return gather.Run([&] { return OwnUnequalBlock(call, gather); });
}

int Scatter(Call& call) {
  return Collective(call, 7, Collective::kRooted).Run([&] {
    return Block(call, InPlace(call, 3) ? 1 : 4);
  });
}

int Scatterv(Call& call) {
  Collective scatter(call, 8, Collective::kRooted);
  return scatter.Run([&] {
    if (!InPlace(call, 4)) return Block(call, 5);
    return call.Bytes(call.CountAt(1, scatter.GetShape().rank), 3);
  });
}

int Allgather(Call& call) {
  return Collective(call, 6).RunSynchronising([&] { return OwnBlock(call); });
}

int Allgatherv(Call& call) {
  Collective all(call, 7);
  return all.RunSynchronising(
      [&] { return OwnUnequalBlock(call, all); },
      [&] { return all.GetTransfer().bytes != 0 && NoneIsEmpty(call, 4, all.GetShape().size); });
}

int Alltoall(Call& call) {
  Collective all(call, 6);
  return all.RunSynchronising([&] { return OwnBlock(call) * all.GetShape().peers; });
}

// These two never count as synchronising, since a member cannot tell what the others exchange.
int Alltoallv(Call& call) {
  Collective all(call, 8);
  const size_t counts = InPlace(call) ? 5 : 1;
  return all.Run([&] { return call.Bytes(Sum(call, counts, all.GetShape().peers), counts + 2); });
}

int Alltoallw(Call& call) {
  Collective all(call, 8);
  const size_t counts = InPlace(call) ? 5 : 1;
  return all.Run([&] {
    uint64_t bytes = 0;
    for (int i = 0; i < all.GetShape().peers; ++i) bytes += call.TypedBytesAt(counts, i);
    return bytes;
  });
}

int Duplicate(Call& call) { return DuplicateInto(call, call.Last()); }
int DuplicateLater(Call& call) { return DuplicateInto(call, call.Last() - 1); }

int Derive(Call& call) {
  Collective creation(call, 0);
  const int result = creation.Run(NoBytes);
  if (const auto created = Created(call, call.Last(), result)) {
    AddDerived(*created, creation.GetTransfer());
  }
  return result;
}

// Only the group's members call it, so it is no collective of the parent.
int CreateForGroup(Call& call) {
  const int result = call.Forward();
  if (const auto created = Created(call, 3, result)) {
    AddByMembers(*created, IdOf(call.HandleIn(0)) + call.Int(2));
  }
  return result;
}

// The tag, which all members agree on, is followed by an info, an error handler and the result.
int CreateFromGroups(Call& call) {
  const int result = call.Forward();
  if (const auto created = Created(call, call.Last(), result)) {
    const auto* tag = reinterpret_cast<const char*>(call[call.Last() - 3]);
    uint64_t salt = 0;
    for (const char letter : std::string_view(tag != nullptr ? tag : ""))
      salt = 131 * salt + letter;
    AddByMembers(*created, salt);
  }
  return result;
}

int CreateInter(Call& call) {
  const int result = Collective(call, 0).Run(NoBytes);
  if (const auto created = Created(call, 5, result)) AddByMembers(*created, 0);
  return result;
}

// Intercept has already forgotten the communicator, as it does for nested calls too.
int FreeCommunicator(Call& call) { return call.Forward(); }

}  // namespace gpuprof::mpi
