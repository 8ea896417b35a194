#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace gpuprof {

// Answers that are slow to find and never change. Any thread may ask, and a question that was asked
// lately takes no lock. An answer stays where it is until Clear.
template <typename Answer, size_t kRecent = 1024>
class Memo {
 public:
  // Keys should differ in the low bits of either half. `find` must not ask this Memo.
  template <typename Find>
  [[gnu::always_inline]] const Answer& Get(uint64_t key, const Find& find) {
    std::atomic<const Entry*>& recent = recent_[(key + 17 * (key >> 32)) % kRecent];
    const Entry* entry = recent.load(std::memory_order_acquire);
    if (entry == nullptr || entry->first != key) [[unlikely]] {
      entry = &Look(key, find);
      recent.store(entry, std::memory_order_release);
    }
    return entry->second;
  }

  // While no other thread asks.
  void Clear() {
    for (auto& recent : recent_) recent.store(nullptr, std::memory_order_relaxed);
    answers_ = decltype(answers_)();
  }

 private:
  using Entry = std::pair<const uint64_t, Answer>;

  template <typename Find>
  [[gnu::noinline]] const Entry& Look(uint64_t key, const Find& find) {
    const std::lock_guard lock(mutex_);
    const auto found = answers_.find(key);
    return found != answers_.end() ? *found : *answers_.emplace(key, find()).first;
  }

  std::vector<std::atomic<const Entry*>> recent_{kRecent};
  std::mutex mutex_;
  std::unordered_map<uint64_t, Answer> answers_;
};

}  // namespace gpuprof
