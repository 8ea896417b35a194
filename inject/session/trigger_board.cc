#include "inject/session/trigger_board.h"

#include <linux/futex.h>
#include <sys/utsname.h>

#include <climits>

#include "inject/session/family_page.h"

namespace gpuprof {

void TriggerBoard::Join(const Settings& settings) {
  if (settings.capture != CaptureMode::kProfilerApi && settings.capture != CaptureMode::kNvtx)
    return;
  utsname system{};
  uname(&system);
  // The range's name is empty for the profiler's API.
  const uint64_t key = std::hash<std::string>()(settings.capture_range + "," + system.nodename);
  page_ = JoinFamilyPage<Page>("GPROF_INTERNAL_TRIGGERS", key);
}

void TriggerBoard::Listen() {
  ticket_ = 0;
  if (page_ != nullptr) ++page_->listeners;
}

void TriggerBoard::Post(bool wants_capture) {
  if (page_ == nullptr || wants_capture == (ticket_ != 0)) return;
  if (!wants_capture) {
    uint64_t own = std::exchange(ticket_, 0);
    page_->slots[slot_].compare_exchange_strong(own, 0);
    return Announce();
  }
  const uint64_t ticket = ++page_->tickets;
  for (slot_ = 0; slot_ < kSlots; ++slot_) {
    uint64_t free = 0;
    if (!page_->slots[slot_].compare_exchange_strong(free, ticket)) continue;
    ticket_ = ticket;
    uint32_t used = page_->slots_used;
    while (used <= slot_ && !page_->slots_used.compare_exchange_weak(used, slot_ + 1)) {
    }
    return Announce();
  }
}

bool TriggerBoard::IsWantedByRelative() const {
  if (page_ == nullptr) return false;
  return std::any_of(page_->slots, page_->slots + SlotsUsed(),
                     [&](uint64_t ticket) { return ticket != 0 && ticket != ticket_; });
}

void TriggerBoard::Renew() {
  if (ticket_ != 0) {
    // If the slot was freed while this process stood still, the next Post takes another.
    const uint64_t next = ++page_->tickets;
    ticket_ = page_->slots[slot_].compare_exchange_strong(ticket_, next) ? next : 0;
  }
  if (++renewals_ % kPatience == 0) FreeAbandonedSlots();
}

void TriggerBoard::FreeAbandonedSlots() {
  for (uint32_t slot = 0; slot < SlotsUsed(); ++slot) {
    uint64_t earlier = std::exchange(slots_seen_[slot], page_->slots[slot]);
    if (earlier != 0 && page_->slots[slot].compare_exchange_strong(earlier, 0)) Announce();
  }
}

void TriggerBoard::Announce() {
  ++changes_followed_;  // It is no news here, so other threads must not come for the lock.
  ++page_->changes;
  // A process with no relatives makes no system call.
  if (page_->listeners > 1) Syscall(SYS_futex, &page_->changes, FUTEX_WAKE, INT_MAX);
}

void TriggerBoard::AwaitChange(uint32_t seen, uint64_t deadline) {
  const timespec limit = ToTimespec(deadline);
  Syscall(SYS_futex, &page_->changes, FUTEX_WAIT_BITSET, seen, &limit, nullptr,
          FUTEX_BITSET_MATCH_ANY);
}

void TriggerBoard::Wake() {
  ++page_->changes;
  Syscall(SYS_futex, &page_->changes, FUTEX_WAKE, INT_MAX);
}

}  // namespace gpuprof
