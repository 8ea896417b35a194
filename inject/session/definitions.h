// Definitions that more than one source makes. A *definition* is a record that a flight recorder
// keeps after its time is discarded. DefinitionField in trace.proto has the rules.
#pragma once

#include "collector/channel/event.h"
#include "collector/flight_recorder/may_discard.h"

namespace gpuprof {

// A scope that nothing else in the process has. Bit 62 alone of the top four is set, so a source
// may use the ids of its own objects as scopes too. Async-signal-safe.
uint64_t NewScope();

// Makes `event` a definition that replaces the earlier one of its kind and key in `scope`.
inline void DefineByKey(PendingEvent& event, uint64_t key, uint64_t scope = 0) {
  event.Define();
  event.Set(DefinitionField::kKey, key);
  if (scope != 0) event.Set(DefinitionField::kScope, scope);
}

// `start` is a TRANSFER_START whose label has its call's name. If its `type` is a collective's,
// this records it as the thread's latest. Call it before `start` is recorded, and only if
// `may_discard` or a graph starts it.
void DefineIfCollective(const PendingEvent& start, format::TransferType type);

}  // namespace gpuprof
