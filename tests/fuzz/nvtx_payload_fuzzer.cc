// Makes what a program passes to NVTX from any bytes: a schema, payloads, and an event's attributes
// with its message. Pointers are null or lead to blocks of just the stated size, so that ASan sees
// any read beyond them.
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "inject/nccl/payload.h"
#include "inject/nvtx/names.h"

namespace gpuprof {
namespace {

using nccl::Payload;

// A number that is mostly from `low` to `high`, but can be any.
uint64_t Mostly(FuzzedDataProvider& input, uint64_t low, uint64_t high) {
  return input.ConsumeIntegral<uint8_t>() < 240 ? input.ConsumeIntegralInRange(low, high)
                                                : input.ConsumeIntegral<uint64_t>();
}

// The first ones are in the order of Payload::Entry.
constexpr const char* kNames[] = {"NCCL communicator ID",
                                  "Parent NCCL communicator ID",
                                  "Message size [bytes]",
                                  "Root",
                                  "Peer rank",
                                  "Rank",
                                  "No. of ranks",
                                  "CUDA device",
                                  "No. of devices",
                                  "Reduction operation",
                                  "",
                                  nullptr};

// Whether the payload holds `value` where the schema puts an entry of that name.
bool Holds(const nvtxPayloadData_t& data, const nvtxPayloadSchemaEntry_t& entry, uint64_t value) {
  const bool is_wide = entry.type == NVTX_PAYLOAD_ENTRY_TYPE_INT64 ||
                       entry.type == NVTX_PAYLOAD_ENTRY_TYPE_UINT64 ||
                       entry.type == NVTX_PAYLOAD_ENTRY_TYPE_SIZE;
  const size_t size = is_wide ? 8 : 4;
  if (data.size < size || entry.offset > data.size - size) return false;
  uint64_t held = 0;
  std::memcpy(&held, static_cast<const char*>(data.payload) + entry.offset, size);
  return held == value;
}

void ReadPayloads(FuzzedDataProvider& input) {
  constexpr uint64_t kFirstId = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START;
  std::vector<nvtxPayloadSchemaEntry_t> entries(input.ConsumeIntegralInRange(1, 12));
  for (nvtxPayloadSchemaEntry_t& entry : entries) {
    entry = {.flags = Mostly(input, 0, 0),
             .type = Mostly(input, 0, 32),
             .name = input.PickValueInArray(kNames),
             .offset = Mostly(input, 0, 64)};
  }
  nvtxPayloadSchemaAttr_t schema{.fieldMask = ~Mostly(input, 0, 0),
                                 .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC + Mostly(input, 0, 0),
                                 .entries = Mostly(input, 0, 0) == 0 ? entries.data() : nullptr,
                                 .numEntries = entries.size(),
                                 .payloadStaticSize = Mostly(input, 0, 64),
                                 .schemaId = kFirstId + Mostly(input, 0, 130)};
  Payload::Register(schema);

  std::vector<nvtxPayloadData_t> payloads(input.ConsumeIntegralInRange(0, 3));
  std::vector<std::vector<char>> blocks;
  for (nvtxPayloadData_t& data : payloads) {
    const auto& block =
        blocks.emplace_back(input.ConsumeBytes<char>(input.ConsumeIntegralInRange(0, 80)));
    data = {schema.schemaId + Mostly(input, 0, 0), block.size(), block.data()};
  }
  const Payload payload(payloads);
  for (uint8_t index = 0; index < Payload::kEntryCount; ++index) {
    const std::optional<uint64_t> value = payload[Payload::Entry{index}];
    const auto gives_value = [&](const nvtxPayloadSchemaEntry_t& entry) {
      return entry.name == kNames[index] && std::ranges::any_of(payloads, [&](const auto& data) {
               return data.schemaId == schema.schemaId && value && Holds(data, entry, *value);
             });
    };
    if (value && std::ranges::none_of(entries, gives_value)) abort();
  }

  schema.numEntries = 0;  // Schemas last for ever, and the next input must not meet this one.
  Payload::Register(schema);
}

void ReadMessage(FuzzedDataProvider& input) {
  // An older NVTX has a shorter structure.
  const auto size = input.ConsumeIntegralInRange<uint16_t>(4, 2 * NVTX_EVENT_ATTRIB_STRUCT_SIZE);
  std::vector<char> block(size);
  input.ConsumeData(block.data(), size);
  std::memcpy(&block[offsetof(nvtxEventAttributes_t, size)], &size, sizeof size);
  const nvtxEventAttributes_t attributes =
      nvtx::ReadAttributes(reinterpret_cast<const nvtxEventAttributes_t*>(block.data()));
  if (size <= offsetof(nvtxEventAttributes_t, message) && attributes.message.ascii != nullptr)
    abort();

  // Repeats take a short input beyond the longest name.
  const size_t repeats = size_t{1} << input.ConsumeIntegralInRange(0, 12);
  const std::string part = input.ConsumeRemainingBytesAsString().substr(0, 64);
  std::string narrow;
  for (size_t i = 0; i < repeats; ++i) narrow += part;
  std::wstring wide(narrow.size() / sizeof(wchar_t), 0);
  std::memcpy(wide.data(), narrow.data(), wide.size() * sizeof(wchar_t));

  nvtx::WithMessage(NVTX_MESSAGE_TYPE_ASCII, {.ascii = narrow.c_str()}, [&](std::string_view name) {
    if (name.size() > format::kMaxNameBytes || !narrow.starts_with(name)) abort();
  });
  nvtx::WithMessage(
      NVTX_MESSAGE_TYPE_UNICODE, {.unicode = wide.c_str()}, [](std::string_view name) {
        if (name.size() > format::kMaxNameBytes || name.find('\0') != std::string_view::npos)
          abort();
      });
}

}  // namespace
}  // namespace gpuprof

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  gpuprof::ReadPayloads(input);
  gpuprof::ReadMessage(input);
  return 0;
}
