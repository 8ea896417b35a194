#include "collector/flight_recorder/entry_table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace gpuprof {
namespace {

uint64_t AddressOf(KeptRecord::Dictionary dictionary, uint64_t reference) {
  return reinterpret_cast<uint64_t>(dictionary.data()) + 8 * reference;
}

}  // namespace

void EntryTable::Keep(KeptRecord& record) {
  constexpr auto kStack = format::Field::kStack;
  if (!record.labels.empty()) record.header.label = CopyText(record.labels, record.header.label);
  if (!record.stacks.empty() && record.Has(kStack)) {
    record.Set(kStack, CopyStack(record.stacks, record.Get(kStack)));
    if (record.Get(kStack) == 0) record.Remove(kStack);
  }
  record.labels = record.stacks = {};
}

KeptRecord EntryTable::Resolve(KeptRecord record) const {
  if (record.labels.empty()) record.labels = words_;
  if (record.stacks.empty()) record.stacks = words_;
  return record;
}

uint32_t EntryTable::Intern(std::span<const uint64_t> words) {
  return Intern(
      format::Entry{{reinterpret_cast<const char*>(words.data()), words.size_bytes()}, 0});
}

uint32_t EntryTable::Intern(format::Entry entry) {
  const std::string_view bytes = entry.bytes;
  const uint64_t hash = XXH3_64bits(bytes.data(), bytes.size()) + entry.name_size;
  for (uint32_t collisions = 0;; ++collisions) {
    uint32_t& reference = by_hash_.At(hash, collisions);
    if (const auto known = format::EntryAt(words_, reference)) {
      if (known->bytes == bytes && known->name_size == entry.name_size) return reference;
      continue;
    }
    words_.push_back(std::bit_cast<uint64_t>(
        format::EntryHeader{static_cast<uint32_t>(bytes.size()), entry.name_size}));
    const size_t start = words_.size();
    words_.resize(start + (bytes.size() + 7) / 8);
    bytes.copy(reinterpret_cast<char*>(words_.data() + start), bytes.size());
    ++entries_;
    return reference = start;
  }
}

uint32_t EntryTable::CopyText(KeptRecord::Dictionary from, uint64_t reference) {
  const auto entry = format::EntryAt(from, reference);
  if (!entry) return 0;
  uint32_t& copy = copies_.At(AddressOf(from, reference));
  return copy != 0 ? copy : copy = Intern(*entry);
}

uint32_t EntryTable::CopyStack(KeptRecord::Dictionary from, uint64_t reference) {
  constexpr uint32_t kAsStack = 1;
  const auto entry = format::EntryAt(from, reference);
  if (!entry) return 0;
  if (const uint32_t copy = copies_.At(AddressOf(from, reference), kAsStack)) return copy;

  const auto original = from.subspan(reference, entry->bytes.size() / sizeof(format::StackFrame));
  std::vector<format::StackFrame> frames(original.begin(), original.end());
  for (format::StackFrame& frame : frames) {
    if (frame >> format::kAddressBits != format::kScriptModule) continue;
    const uint32_t function = CopyText(from, (frame & format::kAddressMask) >> format::kLineBits);
    frame = format::ScriptFrame(function, frame & format::kLineMask);
  }
  return copies_.At(AddressOf(from, reference), kAsStack) = Intern(frames);
}

}  // namespace gpuprof
