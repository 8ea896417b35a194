// Ranges that begin between captures are held in memory, and recorded only if they last into one.
// Whatever cannot be held is recorded at once, which is always right: the reader cuts ranges to
// the captures.
#pragma once

#include "inject/nvtx/names.h"
#include "inject/session/threads.h"

namespace gpuprof::nvtx {

// Set in the ids of started ranges that are held.
inline constexpr nvtxRangeId_t kHeldId = uint64_t{1} << 63;

// On the program's threads. `attributes` may be null. Each returns false, or 0, if the caller must
// record the event after all.
bool HoldPush(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes,
              std::string_view name);
bool DropHeldPush(nvtxDomainHandle_t domain);
// Returns `id` with more bits, none of them 62.
nvtxRangeId_t HoldStart(nvtxRangeId_t id, nvtxDomainHandle_t domain,
                        const nvtxEventAttributes_t* attributes, std::string_view name);
bool DropHeldStart(nvtxRangeId_t id);

// Before any other event of the calling thread, so that its track stays in order.
void RecordHeldPushes(ThreadSlot& thread);

// These record what a capture has found open, for threads that may never run again.
void AnnounceHeldRangesOnWriter();
void AnnounceHeldRangesAtStop();

void ForgetHeldPushes(ThreadSlot& thread);
void ForgetHeldRangesInChild();

}  // namespace gpuprof::nvtx
