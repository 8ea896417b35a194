// Sites that allocate again and again while memory is being freed.
#include <fmt/core.h>

#include <array>
#include <unordered_set>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

struct Evidence {
  static constexpr uint64_t kFewest = 10;

  uint64_t count = 0, cost = 0, in_frees = 0;

  void Merge(const Evidence& other) {
    count += other.count;
    cost += other.cost;
    in_frees += other.in_frees;
  }
  std::string Message() const {
    return fmt::format(
        "Memory was allocated here again after a free {} times. The GPU stood idle for {} in those "
        "allocations and {} in the frees. Allocate once outside the loop and reuse the buffer, or "
        "take it from a pool (cudaMallocAsync, or a caching allocator).",
        count, ReadableTime(cost - in_frees), ReadableTime(in_frees));
  }
};

// Calls do not say which block they free, so each allocation takes an average free.
struct Heap {
  std::unordered_set<Name> sites;  // That have allocated.
  uint64_t live = 0;
  uint64_t frees = 0, free_time = 0;  // That no allocation has followed yet.
};

// Device memory and pinned memory are a heap each.
class AllocationInLoop : public SiteRule<Evidence, std::array<Heap, 2>> {
 public:
  void OnHostCall(const HostCall& call) override {
    const bool is_free = call.Role() == format::Role::kFree;
    if (!is_free && call.Role() != format::Role::kAllocate) return;
    if (cuda::IsAsynchronous(*call.label)) return;  // It uses a pool already.
    Heap& heap = state_[cuda::IsOfPinnedMemory(*call.label) ? 1 : 0];
    if (is_free) {
      if (heap.live == 0) return;  // Such as the cudaFree(0) that starts CUDA.
      --heap.live;
      ++heap.frees;
      heap.free_time += call.exposed;
      return;
    }
    ++heap.live;
    if (heap.sites.insert(call.site).second || heap.frees == 0) return;
    const uint64_t in_free = heap.free_time / heap.frees--;
    heap.free_time -= in_free;
    At(call.site).Merge({.count = 1, .cost = call.exposed + in_free, .in_frees = in_free});
  }
};

}  // namespace

extern constexpr RuleSpec kAllocationInLoopRule{"allocation-in-loop", MakeRule<AllocationInLoop>};

}  // namespace gpuprof::advice
