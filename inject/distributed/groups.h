// The process groups of torch.distributed, each known by the address of its backend. These
// functions run whether or not recording is on, so that every rank counts alike. Lock-free.
#pragma once

#include <cstdint>
#include <string_view>

#include "collector/format/schema.h"

namespace gpuprof::distributed {

// One of gloo's operations, by the name that torch.profiler gives it. It lasts for ever.
struct Operation {
  std::string_view name, wait_name;
  format::TransferType type;
};

struct Transfer {
  const Operation* operation;
  uint64_t bytes;
  uint64_t group, number;  // 0 when unknown.
  uint32_t members;
  int32_t peer, tag;  // Negative if there is none. The peer is a rank of the group.

  bool IsReceive() const { return operation->type == format::TransferType::kReceive; }
  bool IsMessage() const { return IsReceive() || operation->type == format::TransferType::kSend; }
};

// A backend's constructor calls these four on one thread. In between the first and the last, gloo's
// members exchange their addresses through the store.
void BeginJoining(const void* backend, int rank, int size);
void NoteStored(std::string_view key, std::string_view value);
void NoteFetched(std::string_view key, std::string_view value);
void FinishJoining(const void* backend);
void LeaveGroup(const void* backend);

// Gives the transfer its group and, unless it is a receive from any rank, its number.
void Address(Transfer& transfer, const void* backend);
// For such a receive, once it has its peer.
void NumberMessage(Transfer& message);

// `function` is called once, on the thread that next begins to join a group.
void CallAtFirstGroup(void (*function)());

}  // namespace gpuprof::distributed
