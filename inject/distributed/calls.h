// Records gloo's transfers as MPI's non-blocking ones are: one call starts a transfer and returns
// a *work*, and another waits for that and ends it. Both are on the program's threads, not on those
// of gloo that move the data. A thread has at most one call open. Nothing here locks or allocates.
#pragma once

#include <optional>

#include "inject/distributed/groups.h"

namespace gpuprof::distributed {

// Beginning a call ends the one that is open.
void BeginCall(std::string_view name);
void EndCall();
// An exception is leaving PyTorch, so any open call has failed.
void AbandonCall();

// Inside a call.
void StartTransfer(Transfer transfer, const void* backend, const void* work);

// Empty unless `work` is gloo's and nothing has waited for it yet.
std::optional<Transfer> TransferOf(const void* work);
void BeginWait(const Transfer& transfer, std::string_view name);
// `source` is that of a receive from any rank.
void EndWait(Transfer transfer, const void* work, int source);
void ForgetWork(const void* work);

// DDP's reducer starts transfers for each bucket of gradients, and drops their works. At the end of
// the backward pass it waits for each bucket in turn, and copies it out. The reducer's own lock is
// held in all of these.
void EnterBucket(const void* reducer, const void* bucket);
void LeaveBucket();
// Begins the wait for the next bucket that has transfers, if there is one.
void AwaitBucket(const void* reducer);
// All buckets up to this one have arrived. Null stands for the last.
void EndBucketWait(const void* reducer, const void* bucket);

}  // namespace gpuprof::distributed
