#include "inject/nccl/communicators.h"

#include "collector/base/process_tables.h"
#include "inject/session/session.h"

namespace gpuprof::nccl {
namespace {

constexpr uint64_t kScramble = 0x9E3779B97F4A7C15;

// Entries are made on first use and never removed.
template <typename Value, size_t kSize>
class FixedMap {
 public:
  // Null if there is no room, and for the key 0.
  Value* At(uint64_t key) {
    constexpr size_t kMaxProbes = 64;
    if (key == 0) return nullptr;
    for (size_t probe = 0; probe < kMaxProbes; ++probe) {
      Slot& slot = slots_[((key * kScramble >> 40) + probe) % kSize];
      uint64_t found = slot.key;
      if (found == 0 && slot.key.compare_exchange_strong(found, key)) found = key;
      if (found == key) return &slot.value;
    }
    StoreRemark({"too many NCCL communicators or peers: waits for the later ones are not counted"});
    return nullptr;
  }

 private:
  struct Slot {
    std::atomic<uint64_t> key;
    Value value;
  };
  Slot slots_[kSize];
};

constinit FixedMap<Communicator, 4096> communicators{};
constinit FixedMap<Counter, 16384> message_counts{};
constinit std::atomic<bool> has_several_devices{false};

RankAndSize PlaceInJob() {
  const RankAndSize corrected = corrected_rank;
  return corrected ? corrected : RankAndSize{ThePlan().process.rank, ThePlan().process.world_size};
}

}  // namespace

Communicator* Communicator::Find(uint64_t id) { return communicators.At(id); }

void Communicator::Describe(uint32_t size, uint32_t own_rank) {
  own_rank_ = own_rank;
  size_ = size;
}

// NCCL does not tell who the other members are. In a communicator as large as the job, in which
// this process has its own rank, every other member is taken to have its rank in the job too. Were
// that wrong, the other side would not number its messages, and so nothing would be matched
// wrongly.
std::optional<uint32_t> Communicator::JobRank(std::optional<uint64_t> rank) const {
  const RankAndSize process = PlaceInJob();
  const bool is_world = size_ == process.world_size && own_rank_ == process.rank;
  return is_world && rank && *rank < process.world_size ? rank : std::nullopt;
}

Counter* Communicator::Messages(uint32_t peer, bool are_sent) const {
  const uint64_t route = uint64_t{peer} * 2 + are_sent;
  return message_counts.At(reinterpret_cast<uintptr_t>(this) * kScramble + route);
}

void NoteDevice(uint64_t device) {
  static constinit std::atomic<uint64_t> first_plus_one{0};
  uint64_t known = 0;
  if (!first_plus_one.compare_exchange_strong(known, device + 1) && known != device + 1) {
    NoteSeveralDevices();
  }
}

void NoteSeveralDevices() {
  has_several_devices = true;
  if (PlaceInJob().world_size > 1) {
    StoreRemark({"a process uses NCCL on several GPUs, so its waits for others are not counted"});
  }
}

bool HasSeveralDevices() { return has_several_devices; }

}  // namespace gpuprof::nccl
