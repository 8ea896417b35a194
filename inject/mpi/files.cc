// MPI-IO. A file is numbered as a communicator of its own, and its collective calls as collectives
// that need not synchronise. The numbers here are places in the argument lists of the MPI standard.
#include "inject/mpi/call.h"

namespace gpuprof::mpi {
namespace {

// A file is a pointer in both MPIs. The top bit keeps it apart from MPICH's other handles.
Handle KeyOfFile(Word file) { return file | Word{1} << 63; }
Handle KeyOfFileAt(Word place) { return KeyOfFile(*reinterpret_cast<const Word*>(place)); }

Transfer OnFile(const Call& call, TransferType type) {
  Transfer access{.type = type, .blocking = call.Blocks(), .handle = KeyOfFile(call[0])};
  AddressMessage(access, Numbering::kNone);
  return access;
}

// The datatype follows the `count` argument.
Transfer AccessOf(const Call& call, TransferType type, size_t count) {
  Transfer access = OnFile(call, type);
  if (call.MayBeSeen()) access.bytes = call.Bytes(call.Count(count), count + 1);
  return access;
}

Transfer NextOnFile(const Call& call) { return call.NextCollective(KeyOfFile(call[0])); }

// Forwards a call whose last argument is the status of `read`.
int AwaitRead(Call& call, const Transfer& collective, Transfer read) {
  StatusRoom room{};
  call.WantStatus(call.Last(), &room);
  const int result = call.ForwardTransfer(collective);
  if (result == 0 && call[call.Last()] != 0) {
    read.bytes = std::min(read.bytes, library.StatusAt(call[call.Last()]).bytes);
    call.End(read);
  }
  return result;
}

// For the calls that end with a count, a datatype, and a status or request.
int AccessFile(Call& call, TransferType type, const Transfer& collective) {
  const Transfer access = AccessOf(call, type, call.Last() - 2);
  if (!call.Blocks()) {
    TransferList parts = TransferList::WithRoom(1);
    parts.Add(access);
    return call.ForwardTransfers(collective, parts);
  }
  call.Start(access);
  return type == TransferType::kFileRead ? AwaitRead(call, collective, access)
                                         : call.ForwardTransfer(collective);
}

// Either half of a split collective may do the work, so each counts as a collective.
int BeginAccess(Call& call, TransferType type) {
  Transfer access = AccessOf(call, type, call.Last() - 1);
  access.blocking = false;
  call.Start(access);
  return call.ForwardTransfer(NextOnFile(call));
}

}  // namespace

int OpenFile(Call& call) {
  const Transfer creation = call.NextCollective(call.HandleIn(0));
  // A missing file fails on all ranks alike, and so the count of collectives stays right.
  call.Start(creation);
  const int result = call.Forward();
  if (result == 0) AddCopy(KeyOfFileAt(call[4]), creation, Owner::kFile);
  return result;
}

int CloseFile(Call& call) {
  if (call[0] == 0) return call.Forward();
  const Transfer last = call.NextCollective(KeyOfFileAt(call[0]));
  ForgetCommunicator(last.handle);
  return call.ForwardTransfer(last);
}

int FileCollective(Call& call) { return call.ForwardTransfer(NextOnFile(call)); }

int ReadAlone(Call& call) { return AccessFile(call, TransferType::kFileRead, {}); }
int WriteAlone(Call& call) { return AccessFile(call, TransferType::kFileWrite, {}); }
int ReadTogether(Call& call) { return AccessFile(call, TransferType::kFileRead, NextOnFile(call)); }
int WriteTogether(Call& call) {
  return AccessFile(call, TransferType::kFileWrite, NextOnFile(call));
}

int BeginRead(Call& call) { return BeginAccess(call, TransferType::kFileRead); }
int BeginWrite(Call& call) { return BeginAccess(call, TransferType::kFileWrite); }

int EndRead(Call& call) {
  Transfer read = OnFile(call, TransferType::kFileRead);
  read.blocking = false;
  read.bytes = UINT64_MAX;  // Only its status tells.
  return AwaitRead(call, NextOnFile(call), read);
}

}  // namespace gpuprof::mpi
