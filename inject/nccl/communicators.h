// What is known of NCCL's communicators, by their ids. Lock-free.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpuprof::nccl {

// Numbers the transfers that all their sides must make in one order. It lasts for ever.
using Counter = std::atomic<uint64_t>;

class Communicator {
 public:
  // Returns null if there is no room, and for the id 0. A communicator has that id until NCCL has
  // finished making it, and always before NCCL 2.25.
  static Communicator* Find(uint64_t id);

  // Also records that the process is a member. The id may be 0.
  static void Describe(uint64_t id, uint32_t size, uint32_t own_rank);
  uint32_t Size() const { return size_; }  // 0 until it is described.

  Counter& Collectives() { return collectives_; }
  // The counter of messages to or from `peer`. Null if there is no room.
  Counter* Messages(uint32_t peer, bool are_sent) const;

 private:
  Counter collectives_;
  std::atomic<uint32_t> size_, own_rank_plus_one_;
};

// Payloads do not say which of a process's members of a communicator makes a call. So nothing can
// be numbered once the process has had communicators on two devices.
void NoteDevice(uint64_t device);
void NoteSeveralDevices();
bool HasSeveralDevices();

}  // namespace gpuprof::nccl
