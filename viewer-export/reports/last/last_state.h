// What a thread was in when its trace ended. docs/reference/reports.md defines each part.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "viewer-export/model/ids.h"
#include "viewer-export/model/time.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

struct LastState {
  enum class Kind : uint8_t {
    kMpi,
    kNccl,
    kPolling,
    kCuda,
    kBlocked,
    kWaiting,
    kRunning,
    kUnknown,
    kExited
  };
  struct Place {
    Name site, stack;
    std::vector<Name> frames;  // The few that tell people most, innermost first.
  };
  struct Launches {
    uint64_t count = 0;
    Name latest;
    bool has_nccl = false;
  };

  Rank rank{};
  Pid pid{};
  Tid tid{};
  Name thread_name;
  uint32_t weight = 0;  // A rank's heaviest thread speaks for it, or of those the oldest process's.
  RunTime process_start{};

  Kind kind = Kind::kUnknown;
  bool is_stale = false;  // The process ran on after its last capture, of whose end this tells.
  Name name, range;
  std::optional<uint64_t> number;  // Of the collective that it is in.
  CommunicatorId communicator{};
  Name waits_for;
  Name holds;  // Its process's locks on windows.
  std::optional<CommonTime> since;
  uint64_t duration = 0;
  Place place;
  Name last_collective;
  Launches unreported;

  bool Communicates() const { return kind <= Kind::kPolling; }
  std::string_view KindName() const {
    constexpr std::string_view kNames[] = {"mpi",     "nccl",    "polling", "cuda",  "blocked",
                                           "waiting", "running", "unknown", "exited"};
    return kNames[static_cast<size_t>(kind)];
  }
};

// The ranks by state, and then the other threads. `threads` are in the order of their ranks.
// No list has more than `most` entries.
std::vector<OutlineLine> OutlineOf(std::span<const LastState> threads, size_t most);

}  // namespace gpuprof
