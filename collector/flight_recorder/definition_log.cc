#include "collector/flight_recorder/definition_log.h"

#include <protozero/varint.hpp>
#include <tuple>

#include "collector/base/mix.h"

namespace gpuprof {
namespace {

using format::DefinitionField;

auto IdentityOf(const KeptRecord& record) {
  return std::tuple(record.header.kind, record.Get(DefinitionField::kScope),
                    record.Get(DefinitionField::kKey));
}

}  // namespace

bool DefinitionLog::MakeWayFor(const KeptRecord& record) {
  const uint32_t slot = record.Has(DefinitionField::kKey) ? SlotOf(record) : 0;
  if (slot == 0) return true;
  Definition known;
  Read(slot - 1, known);
  if (known.record.time > record.time) return false;
  bytes_[slot - 1] = kRemoved;
  return true;
}

void DefinitionLog::Append(Definition definition) {
  KeptRecord& record = definition.record;
  std::array<char, 1 + (7 + format::kMaxFields) * protozero::max_varint_length> packed;
  char* end = packed.data();
  const auto add = [&](uint64_t value) { end += protozero::add_varint_to_buffer(end, value); };
  *end++ = kPresent;
  add(static_cast<uint64_t>(record.header.kind));
  add(record.header.flags);
  add(record.header.fields);
  add(record.header.label);
  add(record.tid);
  add(record.time);
  add(definition.context);
  record.ForEachValue(add);

  const size_t offset = bytes_.size();
  bytes_.append(packed.data(), end);
  if (!record.Has(DefinitionField::kKey)) return;
  used_slots_ += std::exchange(SlotOf(record), offset + 1) == 0 ? 1 : 0;
  if (2 * used_slots_ > slots_.size()) GrowIndex();
}

size_t DefinitionLog::Read(size_t offset, Definition& definition) const {
  const char* at = &bytes_[offset + 1];
  const auto next = [&] { return protozero::decode_varint(&at, bytes_.data() + bytes_.size()); };
  KeptRecord& record = definition.record;
  record.header.kind = static_cast<format::Kind>(next());
  record.header.flags = next();
  record.header.fields = next();
  record.header.label = next();
  record.tid = next();
  record.time = next();
  definition.context = next();
  record.ForEachValue([&](uint64_t& value) { value = next(); });
  return at - bytes_.data();
}

uint32_t& DefinitionLog::SlotOf(const KeptRecord& record) {
  const auto identity = IdentityOf(record);
  const auto& [kind, scope, key] = identity;
  Definition known;
  for (size_t i = MixWords(MixWords(0, static_cast<uint64_t>(kind), scope), key, 0);; ++i) {
    uint32_t& slot = slots_[i & (slots_.size() - 1)];
    if (slot == 0) return slot;
    Read(slot - 1, known);
    if (IdentityOf(known.record) == identity) return slot;
  }
}

void DefinitionLog::GrowIndex() {
  Definition known;
  for (const uint32_t slot : std::exchange(slots_, std::vector<uint32_t>(2 * slots_.size()))) {
    if (slot == 0) continue;
    Read(slot - 1, known);
    SlotOf(known.record) = slot;
  }
}

}  // namespace gpuprof
