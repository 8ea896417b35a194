// Annotates and launches as NCCL 2.27 does, for the stand-ins. Nothing is sent anywhere.
#include <cuda.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <sys/mman.h>

#include <span>

#include "tests/programs/scenario.h"

// There if a test preloads an MPI.
extern "C" [[gnu::weak]] int MPI_Init(int*, char***);  // NOLINT(readability-identifier-naming)
extern "C" [[gnu::weak]] int MPI_Finalize();           // NOLINT(readability-identifier-naming)

namespace {

constexpr uint64_t kWorld = 0xABCDEF0123456789, kHalf = 0x77;
constexpr uint64_t kInt = NVTX_PAYLOAD_ENTRY_TYPE_INT, kId = NVTX_PAYLOAD_ENTRY_TYPE_UINT64;

nvtxDomainHandle_t domain;
CUstream stream;
CUfunction kernel;
int rank, open_groups;

uint64_t Register(uint64_t number, size_t size, std::span<const nvtxPayloadSchemaEntry_t> entries) {
  const nvtxPayloadSchemaAttr_t schema{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID,
                                       .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                       .entries = entries.data(),
                                       .numEntries = entries.size(),
                                       .payloadStaticSize = size,
                                       .schemaId = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + number};
  REQUIRE(nvtxPayloadSchemaRegister(domain, &schema) == schema.schemaId);
  return schema.schemaId;
}

void Push(const char* name, const nvtxPayloadData_t* payload = nullptr) {
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION, .size = sizeof attributes};
  attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  attributes.message.registered = nvtxDomainRegisterStringA(domain, name);
  if (payload != nullptr) {
    attributes.payloadType = NVTX_PAYLOAD_TYPE_EXT;
    attributes.reserved0 = 1;
    attributes.payload.ullValue = reinterpret_cast<uintptr_t>(payload);
  }
  nvtxDomainRangePushEx(domain, &attributes);
}

void Launch() {
  REQUIRE(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr) == CUDA_SUCCESS);
}

// With a parent, this is a split, which gives the parent's size and rank.
void MakeCommunicator(uint64_t id, int device, uint64_t parent = 0) {
  const struct Made {
    uint64_t id;
    int size, rank, device;
    uint64_t parent;
  } made{id, 2, rank, device, parent};
  const nvtxPayloadSchemaEntry_t entries[] = {
      {.type = kId, .name = "NCCL communicator ID"},
      {.type = kInt, .name = "No. of ranks", .offset = offsetof(Made, size)},
      {.type = kInt, .name = "Rank", .offset = offsetof(Made, rank)},
      {.type = kInt, .name = "CUDA device", .offset = offsetof(Made, device)},
      {.type = kId, .name = "Parent NCCL communicator ID", .offset = offsetof(Made, parent)}};
  const bool splits = parent != 0;
  Push(splits ? "ncclCommSplit" : "ncclCommInitRank");
  const nvtxPayloadData_t payload{
      Register(splits ? 13 : 0, sizeof made, {entries, splits ? 5U : 4U}), sizeof made, &made};
  REQUIRE(nvtxRangePopPayload(domain, &payload, 1) == 0);
}

struct Message {
  uint64_t communicator;
  size_t bytes;
  int peer;
};

uint64_t MessageSchema(bool has_peer) {
  const nvtxPayloadSchemaEntry_t entries[] = {
      {.type = kId, .name = "NCCL communicator ID"},
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_SIZE,
       .name = "Message size [bytes]",
       .offset = offsetof(Message, bytes)},
      {.type = kInt, .name = "Peer rank", .offset = offsetof(Message, peer)}};
  return Register(has_peer ? 9 : 5, sizeof(Message), {entries, has_peer ? 3U : 2U});
}

void Call(const char* name, Message message, bool has_peer = false) {
  const nvtxPayloadData_t payload{MessageSchema(has_peer), sizeof message, &message};
  Push(name, &payload);
  if (open_groups == 0) Launch();
  nvtxDomainRangePop(domain);
}

void GroupStart() {
  Push("ncclGroupStart");
  ++open_groups;
  nvtxDomainRangePop(domain);
}

void GroupEnd() {
  Push("ncclGroupEnd");
  if (--open_groups == 0) Launch();
  nvtxDomainRangePop(domain);
}

void SetUp() {
  rank = static_cast<int>(NumberArgument(0));
  CUcontext context;
  CUmodule module;
  REQUIRE(cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
  cuCtxSetCurrent(context);
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuModuleLoadData(&module, "");
  cuModuleGetFunction(&kernel, module, "_Z21ncclDevKernel_Genericv");
  domain = nvtxDomainCreateA("NCCL");
  MakeCommunicator(kWorld, 0);
}

void Steps() {
  SetUp();
  MakeCommunicator(kHalf, 0, kWorld);
  for (int step = 0; step < 3; ++step) Call("ncclAllReduce", {kWorld, 4096});
  Call("ncclAllGather", {kHalf, 100});
  GroupStart();
  GroupStart();
  Call("ncclSend", {kWorld, 10, 1 - rank}, true);
  GroupEnd();
  Call("ncclRecv", {kWorld, 10, 1 - rank}, true);
  GroupEnd();
  cuStreamSynchronize(stream);
}

void StepsUnderMpi() {
  REQUIRE(MPI_Init != nullptr && MPI_Init(nullptr, nullptr) == 0);
  Steps();
  MPI_Finalize();
}

// Calls twice, and once more for each line of its input.
void OnRequest() {
  SetUp();
  for (int step = 0; step < 2; ++step) Call("ncclAllReduce", {kWorld, 8});
  Say("ready");
  for (int c = getchar(); c != EOF; c = getchar()) Call("ncclAllReduce", {kWorld, 8});
  cuStreamSynchronize(stream);
}

void TwoDevices() {
  SetUp();
  MakeCommunicator(kWorld, 1);
  Call("ncclAllReduce", {kWorld, 8});
  cuStreamSynchronize(stream);
}

// The payload stops short of its schema, at the end of the readable memory.
void ShortPayload() {
  SetUp();
  const size_t page = getpagesize();
  char* memory = static_cast<char*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(memory + page, page, PROT_NONE) == 0);
  for (const uint64_t schema : {MessageSchema(false), uint64_t{12345}}) {
    const nvtxPayloadData_t payload{schema, 12, memory + page - 12};
    Push("ncclAllReduce", &payload);
    nvtxDomainRangePop(domain);
  }
}

void Absent() {
  SetUp();
  Call("ncclAllReduce", {kWorld, 8});
  if (rank == 1) Hang();
  Call("ncclAllReduce", {kWorld, 8});
  cuStreamSynchronize(stream);
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(argc, argv,
                     {{"steps", Steps},
                      {"steps-under-mpi", StepsUnderMpi},
                      {"on-request", OnRequest},
                      {"two-devices", TwoDevices},
                      {"short-payload", ShortPayload},
                      {"absent", Absent}});
}
