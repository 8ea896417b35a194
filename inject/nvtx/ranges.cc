#include "inject/nvtx/ranges.h"

#include <bit>

#include "inject/nvtx/held_ranges.h"
#include "inject/nvtx/trigger.h"
#include "inject/python/tasks.h"
#include "inject/session/threads.h"

namespace gpuprof::nvtx {
namespace {

using format::PayloadType;
using python::TaskOfRange;

// How many ranges a thread has open in each domain. Only return values depend on it.
struct Depths {
  int in_default;
  int spare;  // Shared by the domains that do not fit in `others`.
  struct {
    uint64_t domain;
    int depth;
  } others[16];

  int& Of(uint64_t domain) {
    if (domain == 0) return in_default;
    decltype(&others[0]) idle = nullptr;
    for (auto& entry : others) {
      if (entry.domain == domain) return entry.depth;
      if (entry.depth == 0 && idle == nullptr) idle = &entry;
    }
    if (idle == nullptr) return spare;
    idle->domain = domain;
    return idle->depth;
  }
};
GPROF_THREAD_LOCAL Depths depths{};

int Leave(int& depth) { return depth > 0 ? --depth : -1; }

// Threads take ids in blocks, so as not to share a counter.
nvtxRangeId_t NewRangeId() {
  constexpr uint64_t kBlock = 256;
  static constinit std::atomic<uint64_t> next_block{1};
  static GPROF_THREAD_LOCAL uint64_t next = 0;
  if (next % kBlock == 0) next = kBlock * next_block++;
  return next++;
}

// Moves a trailing `marker` and number from the name to a field, if that loses nothing.
void TakeSuffix(std::string_view& name, std::string_view marker, Field field, PendingEvent& event) {
  constexpr size_t kMaxDigits = 18;
  const std::string_view digits = name.substr(name.find_last_not_of("0123456789") + 1);
  const std::string_view stem = name.substr(0, name.size() - digits.size());
  if (digits.empty() || digits.size() > kMaxDigits || !stem.ends_with(marker) ||
      (digits[0] == '0' && digits.size() > 1)) {
    return;
  }
  uint64_t value = 0;
  for (char digit : digits) value = 10 * value + (digit - '0');
  event.Set(field, value);
  name = stem.substr(0, stem.size() - marker.size());
}

[[gnu::always_inline]] inline void AddName(PendingEvent& event, std::string_view name) {
  // PyTorch appends numbers that make every name distinct, which would fill the dictionary.
  if (!name.empty() && name.back() >= '0' && name.back() <= '9') {
    TakeSuffix(name, ", op_id = ", Field::kOpId, event);
    TakeSuffix(name, ", seq = ", Field::kSeq, event);
  }
  event.SetName(name);
}

[[gnu::always_inline]] inline void RecordNamed(PendingEvent& event, std::string_view name) {
  AddName(event, name);
  Record(event);
}

// For a range that begins.
[[gnu::always_inline]] inline void AddTask(PendingEvent& event) {
  const python::Task task = TaskOfRange();
  if (task == 0) return;
  event.Set(Field::kTask, task);
  if (const python::Task parent = python::BeginRangeIn(task)) {
    event.Set(format::RangeField::kParentTask, parent);
  }
}

[[gnu::always_inline]] inline void RecordPop(PendingEvent& event) {
  if (const python::Task task = TaskOfRange()) event.Set(Field::kTask, task);
  Record(event);
}

void AddDomain(PendingEvent& event, nvtxDomainHandle_t domain) {
  if (KeyOf(domain) != 0) event.attributes.AddShortText(LabelTag::kDomain, NameOf(domain)->View());
}

void AddPayload(PendingEvent& event, const nvtxEventAttributes_t& given) {
  const auto add = [&](PayloadType type, uint64_t bits) {
    event.attributes.AddNumber(LabelTag::kPayloadType, type);
    event.Set(Field::kPayload, bits);
  };
  switch (given.payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
      return add(PayloadType::kUnsigned, given.payload.ullValue);
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
      return add(PayloadType::kUnsigned, given.payload.uiValue);
    case NVTX_PAYLOAD_TYPE_INT64:
      return add(PayloadType::kSigned, given.payload.llValue);
    case NVTX_PAYLOAD_TYPE_INT32:
      return add(PayloadType::kSigned, given.payload.iValue);
    case NVTX_PAYLOAD_TYPE_DOUBLE:
      return add(PayloadType::kDouble, std::bit_cast<uint64_t>(given.payload.dValue));
    case NVTX_PAYLOAD_TYPE_FLOAT:
      return add(PayloadType::kDouble, std::bit_cast<uint64_t>(double{given.payload.fValue}));
    default:
      return;  // Extended payloads, such as NCCL's, are pointers rather than values.
  }
}

void AddAttributes(PendingEvent& event, nvtxDomainHandle_t domain,
                   const nvtxEventAttributes_t& given) {
  AddDomain(event, domain);
  if (given.colorType == NVTX_COLOR_ARGB)
    event.attributes.AddFixed32(LabelTag::kColor, given.color);
  if (given.category != 0) {
    event.attributes.AddNumber(LabelTag::kCategory, given.category);
    const std::string_view name = CategoryName(domain, given.category);
    if (!name.empty()) event.attributes.AddShortText(LabelTag::kCategoryName, name);
  }
  AddPayload(event, given);
}

void RecordWithAttributes(PendingEvent& event, nvtxDomainHandle_t domain,
                          const nvtxEventAttributes_t* attributes) {
  const nvtxEventAttributes_t given = ReadAttributes(attributes);
  AddAttributes(event, domain, given);
  WithMessage(given.messageType, given.message,
              [&](std::string_view name) { RecordNamed(event, name); });
}

// Whether a range that begins now may be held, or be a trigger.
bool MayHoldOrTrigger() {
  return BetweenCaptures() || trigger_board.IsJoined() || !trigger::name.empty();
}

// Opens a capture if the push is a trigger, and holds it if it comes between captures. Returns
// whether the caller is to record it.
[[gnu::always_inline]] inline bool HoldOrTriggerPush(nvtxDomainHandle_t domain,
                                                     const nvtxEventAttributes_t* attributes,
                                                     std::string_view name) {
  FollowRelativesIfNeeded();
  if (!trigger::name.empty()) trigger::NotePush(name, KeyOf(domain));
  return !BetweenCaptures() || !HoldPush(domain, attributes, name);
}

// The same for a started range, whose id it may change.
bool HoldOrTriggerStart(nvtxRangeId_t& id, nvtxDomainHandle_t domain,
                        const nvtxEventAttributes_t* attributes, std::string_view name) {
  FollowRelativesIfNeeded();
  if (trigger::Matches(name)) {
    id |= trigger::kId;
    BeginTrigger();
  }
  const nvtxRangeId_t held = BetweenCaptures() ? HoldStart(id, domain, attributes, name) : 0;
  if (held != 0) id = held;
  return held == 0;
}

bool RecordsPush(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  if (!RecordingMayGoOn()) return false;
  if (!MayHoldOrTrigger()) return true;
  const nvtxEventAttributes_t given = ReadAttributes(attributes);
  return WithMessage(given.messageType, given.message, [&](std::string_view name) {
    return HoldOrTriggerPush(domain, &given, name);
  });
}

bool RecordsStart(nvtxRangeId_t& id, nvtxDomainHandle_t domain,
                  const nvtxEventAttributes_t* attributes) {
  if (!RecordingMayGoOn()) return false;
  if (!MayHoldOrTrigger()) return true;
  const nvtxEventAttributes_t given = ReadAttributes(attributes);
  return WithMessage(given.messageType, given.message, [&](std::string_view name) {
    return HoldOrTriggerStart(id, domain, &given, name);
  });
}

// Between captures, a pop is recorded only if its push is in the trace or belongs there.
[[gnu::always_inline]] inline bool RecordsPop(nvtxDomainHandle_t domain) {
  return RecordingMayGoOn() &&
         (!BetweenCaptures() || (!DropHeldPush(domain) && depths.Of(KeyOf(domain)) > 0));
}

[[gnu::always_inline]] inline int LeaveRange(uint64_t domain) {
  const int level = Leave(depths.Of(domain));
  trigger::NotePop(domain, level);
  return level;
}

template <typename Char>
[[gnu::always_inline]] inline int Push(const Char* name) {
  if (RecordingMayGoOn()) {
    const Text text(name);
    if (HoldOrTriggerPush(nullptr, nullptr, text.View())) {
      PendingEvent event(Kind::kRangePush);
      AddTask(event);
      RecordNamed(event, text.View());
    }
  }
  return depths.in_default++;
}

}  // namespace

void Describe(PendingEvent& event, nvtxDomainHandle_t domain, const nvtxEventAttributes_t& given,
              std::string_view name) {
  AddAttributes(event, domain, given);
  AddName(event, name);
}

int PushEx(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  if (RecordsPush(domain, attributes)) {
    PendingEvent event(Kind::kRangePush);
    AddTask(event);
    RecordWithAttributes(event, domain, attributes);
  }
  return depths.Of(KeyOf(domain))++;
}

int PushA(const char* name) { return Push(name); }
int PushW(const wchar_t* name) { return Push(name); }

int Pop(nvtxDomainHandle_t domain) {
  if (RecordsPop(domain)) {
    PendingEvent event(Kind::kRangePop);
    AddDomain(event, domain);
    RecordPop(event);
  }
  return LeaveRange(KeyOf(domain));
}

int PopDefault() {
  if (RecordsPop(nullptr)) {
    PendingEvent event(Kind::kRangePop);
    RecordPop(event);
  }
  return LeaveRange(0);
}

nvtxRangeId_t StartEx(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  nvtxRangeId_t id = NewRangeId();
  if (RecordsStart(id, domain, attributes)) {
    PendingEvent event(Kind::kRangeStart);
    event.Set(Field::kId, id);
    AddTask(event);
    RecordWithAttributes(event, domain, attributes);
  }
  return id;
}

nvtxRangeId_t Start(std::string_view name) {
  nvtxRangeId_t id = NewRangeId();
  if (RecordingMayGoOn() && HoldOrTriggerStart(id, nullptr, nullptr, name)) {
    PendingEvent event(Kind::kRangeStart);
    event.Set(Field::kId, id);
    AddTask(event);
    RecordNamed(event, name);
  }
  return id;
}

void End(nvtxRangeId_t id) {
  if (!RecordingMayGoOn()) return;
  if ((id & kHeldId) == 0 || !DropHeldStart(id)) {
    PendingEvent event(Kind::kRangeEnd);
    event.Set(Field::kId, id);
    Record(event);
  }
  if ((id & trigger::kId) != 0 && !trigger::name.empty()) EndTrigger();
}

void MarkEx(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  if (!Recording()) return;
  PendingEvent event(Kind::kMark);
  RecordWithAttributes(event, domain, attributes);
}

void Mark(std::string_view name) {
  if (!Recording()) return;
  PendingEvent event(Kind::kMark);
  RecordNamed(event, name);
}

}  // namespace gpuprof::nvtx
