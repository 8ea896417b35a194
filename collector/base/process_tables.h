// The tables that belong to the process rather than to a thread: losses, notices and the modules
// that stacks refer to. They are kept in memory and mirrored to the spool once there is one.
// Everything here is lock-free and async-signal-safe.
#pragma once

#include "collector/base/log.h"
#include "collector/format/spool_layout.h"

namespace gpuprof {

void CountLoss(format::Loss reason, uint64_t count = 1);

// A *notice* says that events are missing, and a *remark* says something else that the user must
// know. These store one for every report to show, and return false if it was there already or the
// table is full.
bool StoreNotice(MessageParts words);
bool StoreRemark(MessageParts words);
// These also print the message the first time.
void Notice(MessageParts words);
void Remark(MessageParts words);

// The reference for an encoded Module message, the same for equal ones. 0 when the table is full.
uint32_t InternModule(std::string_view message);

std::string_view ModuleMessage(uint32_t reference);  // Empty for 0.

const format::ProcessTables& TheProcessTables();

// Grows whenever a loss or a notice is added.
uint64_t ProcessTablesRevision();

// From now on `copy`, which must be zeroed and stay mapped, follows every change to the tables.
void MirrorProcessTables(format::ProcessTables* copy);

// For a forked child. Modules stay, since its code is its parent's.
void ResetProcessTables();

}  // namespace gpuprof
