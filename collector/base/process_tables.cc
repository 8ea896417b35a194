#include "collector/base/process_tables.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "collector/base/own_stack.h"
#include "collector/base/sparse_region.h"

namespace gpuprof {
namespace {

using format::Load;
using format::Store;
using format::View;

format::ProcessTables tables;
// A thread that changes the tables then updates a counter, and then looks for the mirror.
// MirrorProcessTables sets the mirror, and then reads the counters. So at least one of the two
// copies each change.
std::atomic<format::ProcessTables*> mirror;
std::atomic<pid_t> mirror_owner;
std::atomic<uint64_t> revision, notices_used, module_words_used;
std::atomic<uint32_t> modules_by_hash[4096];

// Several threads may mirror the same words at once. No word ever decreases, so the largest wins.
void MirrorWords(const void* start, size_t bytes) {
  format::ProcessTables* copy = mirror.load();
  // A child that bypassed libc's fork has the pointer, but not the mapping.
  if (copy == nullptr || mirror_owner != ProcessId()) return;
  const auto* from = static_cast<const uint64_t*>(start);
  uint64_t* to =
      reinterpret_cast<uint64_t*>(copy) + (from - reinterpret_cast<const uint64_t*>(&tables));
  for (size_t i = 0; i < (bytes + 7) / 8; ++i) {
    const bool may_begin_page = i == 0 || reinterpret_cast<uintptr_t>(&to[i]) % 4096 == 0;
    if (may_begin_page && !AllocatePage(&to[i])) return;
    const uint64_t value = Load(from[i]);
    uint64_t seen = Load(to[i]);
    while (seen < value && !std::atomic_ref(to[i]).compare_exchange_weak(seen, value)) {
    }
  }
}

void MirrorNotice(const Message& notice) {
  const size_t size = Load(notice.size);
  if (size == 0) return;
  MirrorWords(notice.bytes, size);
  MirrorWords(&notice.size, sizeof notice.size);
}

// Not inlined, so that the message takes no room on the caller's stack.
[[gnu::noinline]] bool AddNotice(std::string_view mark, MessageParts words) {
  Message message = Join({mark});
  Append(message, words);
  const auto same = [&](const Message& stored) { return View(stored) == View(message); };
  if (std::ranges::any_of(tables.notices, same)) return false;
  const uint64_t index = notices_used++;
  if (index >= std::size(tables.notices)) return false;
  if (index + 1 == std::size(tables.notices)) {
    message = Join({"further warnings are left out: a trace has room for only these"});
  }
  Message& slot = tables.notices[index];
  std::memcpy(slot.bytes, message.bytes, message.size);
  Store(slot.size, message.size);
  ++revision;
  MirrorNotice(slot);
  return true;
}

bool StoreMessage(std::string_view mark, MessageParts words) {
  bool is_new = false;
  OnOwnStack([&] { is_new = AddNotice(mark, words); });
  return is_new;
}

uint32_t AppendModule(std::string_view message) {
  const size_t words = (message.size() + 7) / 8;
  if (module_words_used + 1 + words > std::size(tables.modules)) return 0;
  const uint64_t reference = module_words_used.fetch_add(1 + words) + 1;
  if (reference + words > std::size(tables.modules)) return 0;
  for (size_t i = 0; i < words; ++i) {
    uint64_t word = 0;
    message.copy(reinterpret_cast<char*>(&word), sizeof word, 8 * i);
    Store(tables.modules[reference + i], word);
  }
  const format::EntryHeader header{.size = static_cast<uint32_t>(message.size())};
  std::atomic_ref(tables.modules[reference - 1]).store(std::bit_cast<uint64_t>(header));
  MirrorWords(&tables.modules[reference - 1], 8 * (1 + words));
  return reference;
}

}  // namespace

void CountLoss(format::Loss reason, uint64_t count) {
  if (count == 0) return;
  uint64_t& total = tables.losses[static_cast<size_t>(reason)];
  std::atomic_ref(total).fetch_add(count);
  ++revision;
  MirrorWords(&total, sizeof total);
}

bool StoreNotice(MessageParts words) { return StoreMessage("", words); }
bool StoreRemark(MessageParts words) { return StoreMessage(format::kRemarkMark, words); }

void Notice(MessageParts words) {
  if (StoreNotice(words)) LogWarning(words);
}

void Remark(MessageParts words) {
  if (StoreRemark(words)) LogWarning(words);
}

uint32_t InternModule(std::string_view message) {
  const uint64_t hash = XXH3_64bits(message.data(), message.size());
  for (size_t probe = 0; probe < std::size(modules_by_hash); ++probe) {
    auto& slot = modules_by_hash[(hash + probe) % std::size(modules_by_hash)];
    const uint32_t reference = slot.load();
    // Racing threads may add a module twice, which costs only room.
    if (reference == 0) return slot = AppendModule(message);
    if (message == ModuleMessage(reference)) return reference;
  }
  return 0;
}

std::string_view ModuleMessage(uint32_t reference) {
  if (reference == 0) return {};
  const auto header = std::bit_cast<format::EntryHeader>(tables.modules[reference - 1]);
  return {reinterpret_cast<const char*>(&tables.modules[reference]), header.size};
}

const format::ProcessTables& TheProcessTables() { return tables; }
uint64_t ProcessTablesRevision() { return revision; }

void MirrorProcessTables(format::ProcessTables* copy) {
  mirror_owner = ProcessId();
  mirror = copy;
  ++revision;
  MirrorWords(tables.losses, sizeof tables.losses);
  for (const Message& notice : tables.notices) MirrorNotice(notice);
  MirrorWords(tables.modules, std::min(8 * module_words_used.load(), sizeof tables.modules));
}

void ResetProcessTables() {
  mirror = nullptr;
  std::ranges::fill(tables.losses, 0);
  std::fill_n(tables.notices, std::min(notices_used.exchange(0), std::size(tables.notices)),
              Message{});
}

}  // namespace gpuprof
