// The page on which the processes of one tree on one host say who wants a capture.
//
// A process that wants one holds a slot, and renews it several times a second. Any relative frees a
// slot that is no longer renewed, so a kill cannot hold the others' captures open. Nothing here
// waits for another process, and no process trusts the page for more than when to record.
//
// Post, IsWantedByRelative, Renew and NoteFollowed need capture.cc's lock.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "collector/base/system.h"
#include "collector/settings.h"

namespace gpuprof {

class TriggerBoard {
 public:
  static constexpr uint64_t kRenewalPeriod = 200 * kMillisecond;

  // At start-up: finds the page of an ancestor that has the same trigger, or makes one for the
  // descendants. Without a page, the process follows only its own triggers.
  void Join(const Settings& settings);
  bool IsJoined() const { return page_ != nullptr; }
  // As a session begins. A forked child does not hold its parent's slot.
  void Listen();

  void Post(bool wants_capture);
  bool IsWantedByRelative() const;
  // Once every kRenewalPeriod.
  void Renew();

  // Whether a relative's wish may have changed since the gate last followed them.
  bool HasNews() const {
    if (page_ == nullptr) return false;
    const uint32_t changes = page_->changes.load(std::memory_order_acquire);
    return static_cast<int32_t>(changes - changes_followed_.load(std::memory_order_acquire)) > 0;
  }
  uint32_t Changes() const { return page_ != nullptr ? page_->changes.load() : 0; }
  void NoteFollowed(uint32_t changes) { changes_followed_ = changes; }
  // Returns when Changes is no longer `seen`, or at `deadline` in SteadyNs, or sooner.
  void AwaitChange(uint32_t seen, uint64_t deadline);
  // Ends AwaitChange in all processes.
  void Wake();

 private:
  static constexpr uint32_t kSlots = 500;
  // A slot is freed once it has stayed the same for so many of an onlooker's own periods. Those do
  // not pass while the whole job is stopped.
  static constexpr uint32_t kPatience = 5;

  struct Page {
    uint64_t key;
    std::atomic<uint32_t> changes, slots_used;
    std::atomic<uint64_t> tickets;
    std::atomic<uint32_t> listeners;      // The sessions that have begun, ended ones included.
    std::atomic<uint64_t> slots[kSlots];  // 0, or a ticket. Each renewal draws a new one.
  };

  uint32_t SlotsUsed() const { return std::min(page_->slots_used.load(), kSlots); }
  void Announce();
  void FreeAbandonedSlots();

  Page* page_ = nullptr;
  std::atomic<uint32_t> changes_followed_{0};
  uint64_t ticket_ = 0;  // 0 unless the process holds `slot_`.
  uint32_t slot_ = 0, renewals_ = 0;
  std::array<uint64_t, kSlots> slots_seen_{};
};

inline constinit TriggerBoard trigger_board;

}  // namespace gpuprof
