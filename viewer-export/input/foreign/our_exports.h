// What reading back our Chrome export and our SQLite export have in common.
#pragma once

#include <optional>
#include <string_view>

#include "viewer-export/input/foreign/recording.h"

namespace gpuprof::foreign {

// A row of a transfer, as either export describes it.
struct ExportedTransfer {
  std::string_view call, kind;  // The kind is one of kTransferTypeNames.
  std::optional<bool> starts;   // If the export does not say, the call's name tells.
  CommunicatorId communicator{};
  uint32_t members = 0;
  std::optional<int64_t> bytes, peer, tag, number;
};

// Adds it inside `call`, which has just been added or will have been.
void AddExportedTransfer(const ExportedTransfer& transfer, const Item& call, Recording& recording);

// Polls are folded, and an export keeps only their number and their sum.
void MakePolls(Item& item, uint64_t count, uint64_t time_in_calls);

// Gives the processes their run. Older exports have no tokens, and get some that the other exports
// of the same processes share.
void IdentifyExportedProcesses(Recording& recording, std::string_view run);

}  // namespace gpuprof::foreign
