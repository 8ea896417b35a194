#include "inject/nccl/communicators.h"

#include "collector/base/process_tables.h"
#include "inject/session/identity.h"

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

}  // namespace

Communicator* Communicator::Find(uint64_t id) { return communicators.At(id); }

void Communicator::Describe(uint64_t id, uint32_t size, uint32_t own_rank) {
  Communicator* communicator = Find(id);
  if (communicator != nullptr) {
    // The plugin and the payload may both describe it.
    const uint32_t known = communicator->own_rank_plus_one_.exchange(own_rank + 1);
    communicator->size_ = size;
    if (known != 0 && known != own_rank + 1) NoteSeveralDevices();
    if (known != 0) return;
  }
  if (!HasSeveralDevices()) JoinGroup({format::Library::kNccl, id, own_rank, size, id != 0});
  // Another thread may have made another member meanwhile.
  if (HasSeveralDevices()) RetractRank(format::Library::kNccl);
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
  RetractRank(format::Library::kNccl);
  if (WorldSize() > 1) {
    StoreRemark({"a process uses NCCL on several GPUs, so its waits for others are not counted"});
  }
}

bool HasSeveralDevices() { return has_several_devices; }

}  // namespace gpuprof::nccl
