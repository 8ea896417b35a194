// Repeated copies between the device and host memory that is not pinned.
#include <fmt/core.h>

#include <variant>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

struct Evidence {
  static constexpr uint64_t kFewest = 4;

  uint64_t count = 0, cost = 0, bytes = 0, blocking = 0;

  void Merge(const Evidence& other) {
    count += other.count;
    cost += other.cost;
    bytes += other.bytes;
    blocking += other.blocking;
  }
  std::string Message() const {
    return fmt::format(
        "{} copies of {} on average used pageable host memory, which the driver must stage through "
        "a buffer of its own. Their calls kept the GPU from other work for {}. Pin the memory once "
        "and reuse it (cudaMallocHost, cudaHostRegister, or pin_memory in PyTorch){}.",
        count, ReadableBytes(bytes / count), ReadableTime(cost),
        blocking == 0 ? ""
                      : ", then copy without blocking (cudaMemcpyAsync, or non_blocking=True)");
  }
};

class PageableCopies : public SiteRule<Evidence, std::monostate> {
 public:
  void OnHostCall(const HostCall& call) override {
    if (!call.IsWorthPinning()) return;
    At(call.site).Merge({.count = call.work.count,
                         .cost = static_cast<uint64_t>(call.exposed),
                         .bytes = call.work.bytes,
                         .blocking = call.is_blocking_copy});
  }
};

}  // namespace

extern constexpr RuleSpec kPageableCopiesRule{"pageable-copies", MakeRule<PageableCopies>};

}  // namespace gpuprof::advice
