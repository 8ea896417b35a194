// Ranges that begin between captures are *held* in memory, and recorded only if they last into a
// capture. Whatever cannot be held is recorded at once, which is always right: the reader cuts
// ranges to the captures.
//
// A pushed range is held in its thread's own stack. A started range may end on any thread, so it is
// held in a shared table, and its id says in which slot. Either kind then has one of three fates:
// - It ends before a capture opens, and is dropped.
// - Its thread records it: a push ahead of the thread's next event, and a start ahead of its end.
// - The writer *announces* it once a capture has opened, since its thread may never run again. If
//   that thread later records the push after all, the reader replaces the announcement by its id.
#pragma once

#include "inject/nvtx/names.h"
#include "inject/session/threads.h"

namespace gpuprof::nvtx {

// Set in the ids of started ranges that are held.
inline constexpr nvtxRangeId_t kHeldId = uint64_t{1} << 63;

// For the program's threads. `attributes` may be null. Each function returns false, or 0, if the
// caller must record the event after all.
bool HoldPush(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes,
              std::string_view name);
bool DropHeldPush(nvtxDomainHandle_t domain);
// Returns `id` with kHeldId and the slot's number added. It leaves trigger::kId's bit alone.
nvtxRangeId_t HoldStart(nvtxRangeId_t id, nvtxDomainHandle_t domain,
                        const nvtxEventAttributes_t* attributes, std::string_view name);
bool DropHeldStart(nvtxRangeId_t id);

// Call this before any other event of the calling thread, so that its events stay in order.
void RecordHeldPushes(ThreadSlot& thread);

// These record what a capture has found open, for threads that may never run again.
void AnnounceHeldRangesOnWriter();
void AnnounceHeldRangesAtStop();

void ForgetHeldPushes(ThreadSlot& thread);
void ForgetHeldRangesInChild();

}  // namespace gpuprof::nvtx
