// Repeated copies that block their thread, and so cannot overlap the work that it launches.
#include <fmt/core.h>

#include <variant>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

// A smaller one is taken for a result that the host needs before it can go on.
constexpr uint64_t kSmallestDownload = 1 << 20;

struct Evidence {
  static constexpr uint64_t kFewest = 4;

  uint64_t count = 0, cost = 0, bytes = 0, blocked = 0;

  void Merge(const Evidence& other) {
    count += other.count;
    cost += other.cost;
    bytes += other.bytes;
    blocked += other.blocked;
  }
  std::string Message() const {
    return fmt::format(
        "{} synchronous copies of {} on average blocked their thread for {}, and for {} of that "
        "the "
        "GPU had no other work. Copy from or to pinned memory without blocking (cudaMemcpyAsync on "
        "a stream of its own, or non_blocking=True in PyTorch), and wait only where the data is "
        "needed.",
        count, ReadableBytes(bytes / count), ReadableTime(blocked), ReadableTime(cost));
  }
};

class SyncCopies : public SiteRule<Evidence, std::monostate> {
 public:
  void OnHostCall(const HostCall& call) override {
    // Pageable memory must be pinned first, and has a rule of its own.
    if (!call.is_blocking_copy || call.IsWorthPinning()) return;
    if (!call.IsUpload() && !(call.IsDownload() && call.work.bytes >= kSmallestDownload)) return;
    At(call.site).Merge({.count = call.work.count,
                         .cost = static_cast<uint64_t>(call.exposed),
                         .bytes = call.work.bytes,
                         .blocked = static_cast<uint64_t>(call.end - call.begin.time)});
  }
};

}  // namespace

extern constexpr RuleSpec kSyncCopiesRule{"sync-copies", MakeRule<SyncCopies>};

}  // namespace gpuprof::advice
