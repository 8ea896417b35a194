#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "viewer-export/model/event.h"

namespace gpuprof {

// What a call starts or completes, as trace.proto describes it: a message, a collective, or an
// access to a window or file.
struct Transfer {
  using Type = format::TransferType;

  const Label* label;  // Has its type and communicator.
  std::optional<uint64_t> number;
  std::optional<Rank> peer;  // A rank of the job. Of a collective, its root.
  std::optional<uint32_t> tag;
  uint64_t bytes;
  bool starts;  // Or else it ends.
  // Of one that a graph replays. Its call has the stack that captured it.
  std::optional<StackId> launch_stack{};

  // Fills an empty one where it lies, which is quicker than copying what Of returns.
  void Read(const Event& event) {
    using format::Field;
    label = event.label;
    if (event.Has(Field::kSeq)) number = event.Get(Field::kSeq);
    if (event.Has(Field::kPeer)) peer = event.Get<Rank>(Field::kPeer);
    if (event.Has(Field::kPayload)) tag = event.Get<uint32_t>(Field::kPayload);
    bytes = event.Get(Field::kBytes);
    starts = event.kind == format::Kind::kTransferStart;
  }
  static Transfer Of(const Event& event) {
    Transfer transfer{};
    transfer.Read(event);
    return transfer;
  }

  bool Is(Type type) const { return label->transfer == type; }
  bool IsSend() const { return Is(Type::kSend); }
  bool IsReceive() const { return Is(Type::kReceive); }
  bool IsSynchronising() const { return Is(Type::kSynchronising); }
  bool IsCollective() const { return IsSynchronising() || Is(Type::kCollective); }
  bool IsMessage() const { return IsSend() || IsReceive(); }
  // Other ranks have a call for it too. No other transfer arrives or is awaited.
  bool HasOtherSide() const { return IsMessage() || IsCollective(); }
  bool IsFileAccess() const { return Is(Type::kFileRead) || Is(Type::kFileWrite); }
  bool IsLock() const { return Is(Type::kExclusiveLock) || Is(Type::kSharedLock); }
  bool IsOneSided() const { return Is(Type::kPut) || Is(Type::kGet) || IsLock(); }
  // Its size is known only when it ends.
  bool IsIncoming() const { return IsReceive() || Is(Type::kFileRead); }
  // A message that stands for a part of a neighbourhood collective, or for the edge of an epoch.
  bool IsImplied() const { return IsMessage() && tag >= format::kFirstImpliedTag; }
  std::optional<uint32_t> ProgramsTag() const { return IsImplied() ? std::nullopt : tag; }

  // The call does not return until this is done. A blocking receive's end says so, not its start.
  bool IsAwaited() const {
    return HasOtherSide() && (!starts || (label->blocking && !IsReceive()));
  }
  // The call brings this side to the transfer. A blocking receive's end says so, with its source.
  bool Arrives() const {
    return HasOtherSide() && (IsReceive() && label->blocking ? !starts : starts);
  }
  // Each transfer's bytes count once: an incoming one's when it ends, and another's when it starts.
  bool IsCounted() const { return starts != IsIncoming(); }
  uint64_t CountedBytes() const { return IsCounted() ? bytes : 0; }
};

// As exports name the types, in the order of their numbers.
inline constexpr std::string_view kTransferTypeNames[] = {
    "",    "send",      "receive",    "collective",     "collective", "put",
    "get", "file_read", "file_write", "exclusive_lock", "shared_lock"};

inline std::string_view TransferTypeName(const Transfer& transfer) {
  const size_t type = Raw(transfer.label->transfer);
  return type < std::size(kTransferTypeNames) ? kTransferTypeNames[type] : "";
}

// "world", or the id in hexadecimal.
inline std::string CommunicatorName(CommunicatorId communicator) {
  return communicator == CommunicatorId::kWorld ? "world" : fmt::format("{:#x}", communicator);
}

}  // namespace gpuprof
