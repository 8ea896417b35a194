// A mangled name fixes a function's parameters. What else is relied on is declared at the top.
#include "inject/distributed/c10d_hooks.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "collector/base/clock.h"
#include "inject/distributed/calls.h"
#include "inject/distributed/tensors.h"
#include "inject/linking/imports.h"
#include "inject/session/gate.h"
#include "inject/waits/polls.h"

// The program's unwinder cannot run our cleanups, but it can call this, which reads nothing of its.
extern "C" [[gnu::used, gnu::visibility("hidden")]] _Unwind_Reason_Code gprof_on_c10d_exception(
    int /*version*/, _Unwind_Action actions) {
  if ((actions & _UA_CLEANUP_PHASE) != 0) gpuprof::distributed::AbandonCall();
  return _URC_CONTINUE_UNWIND;
}

namespace gpuprof::distributed {
namespace {

using enum format::TransferType;
using Tensors = Vector<Tensor>;
using TensorLists = Vector<Tensors>;

// As c10::intrusive_ptr<Work> and std::vector<uint8_t>. A destructor has them returned in memory.
struct WorkPointer {
  ~WorkPointer() {}  // NOLINT(modernize-use-equals-default)
  const void* work;
};
struct Bytes : Vector<char> {
  ~Bytes() {}  // NOLINT(modernize-use-equals-default)
};
// Both of libstdc++'s layouts of std::string begin with this.
struct String {
  const char* text;
};
// The options of broadcast, gather and scatter begin with this.
struct Rooted {
  int64_t root;
};

constexpr Operation kAllReduce{"gloo:all_reduce", "gloo:all_reduce.wait", kSynchronising};
constexpr Operation kSparse{"gloo:sparse_all_reduce", "gloo:sparse_all_reduce.wait", kCollective};
constexpr Operation kAllGather{"gloo:all_gather", "gloo:all_gather.wait", kSynchronising};
constexpr Operation kBarrier{"gloo:barrier", "gloo:barrier.wait", kSynchronising};
constexpr Operation kAllToAll{"gloo:all_to_all", "gloo:all_to_all.wait", kCollective};
constexpr Operation kBroadcast{"gloo:broadcast", "gloo:broadcast.wait", kCollective};
constexpr Operation kReduce{"gloo:reduce", "gloo:reduce.wait", kCollective};
constexpr Operation kGather{"gloo:gather", "gloo:gather.wait", kCollective};
constexpr Operation kScatter{"gloo:scatter", "gloo:scatter.wait", kCollective};
constexpr Operation kOther{"gloo:collective", "gloo:collective.wait", kCollective};
constexpr Operation kSendTo{"gloo:send", "gloo:send.wait", kSend};
constexpr Operation kReceiveFrom{"gloo:recv", "gloo:recv.wait", kReceive};
constexpr std::string_view kPollName = "gloo:is_completed";

// The function that each hook stands in front of.
template <auto kHook>
constinit void* next = nullptr;
template <auto kHook>
auto Next() {
  return reinterpret_cast<decltype(kHook)>(next<kHook>);
}
using SourceReader = int (*)(const void* work);
constinit SourceReader source_of = nullptr;
using SuccessReader = bool (*)(const void* work);
constinit SuccessReader has_succeeded = nullptr;

// Makes the call in a frame that notices an exception, such as a timeout's.
template <typename Call>
[[gnu::noinline]] auto Watching(Call call) {
  struct KeepFrame {
    ~KeepFrame() { asm volatile("" ::: "memory"); }
  } const no_tail_call;
  asm volatile(".cfi_personality 0x1b, gprof_on_c10d_exception");
  return call();
}

void ConstructBackend(void* backend, int rank, int size) {
  Next<ConstructBackend>()(backend, rank, size);
  BeginJoining(backend, rank, size);
}

void InitialiseBackend(void* backend) {
  FinishJoining(backend);
  Next<InitialiseBackend>()(backend);
}

void DestroyBackend(void* backend) {
  LeaveGroup(backend);
  Next<DestroyBackend>()(backend);
}

void Store(void* store, const String& key, const Bytes& value) {
  NoteStored(key.text, {value.first, value.last});
  Next<Store>()(store, key, value);
}

Bytes Fetch(void* store, const String& key) {
  Bytes value = Next<Fetch>()(store, key);
  NoteFetched(key.text, {value.first, value.last});
  return value;
}

// Each collective checks its arguments, and then hands a work to Enqueue. Some are made of others,
// as reduce-scatter is of all-reduces, so only that hand-over is a call. This is what it is for.
GPROF_THREAD_LOCAL Transfer announced{};

void Announce(const Operation& operation, uint64_t bytes, int64_t root = -1) {
  announced = {.operation = &operation, .bytes = bytes, .peer = static_cast<int>(root), .tag = -1};
}

void Enqueue(void* backend, const WorkPointer& work) {
  if (announced.operation == nullptr) Announce(kOther, 0);
  const Transfer transfer = std::exchange(announced, {});
  BeginCall(transfer.operation->name);
  StartTransfer(transfer, backend, work.work);
  Watching([&] { Next<Enqueue>()(backend, work); });
  EndCall();
}

// Functions with one signature need a hook each, which `kForm` tells apart.
template <int kForm>
WorkPointer AllReduce(void* backend, const Tensors& inputs, const void* options) {
  Announce(std::ranges::any_of(inputs.View(), IsSparse) ? kSparse : kAllReduce, BytesOf(inputs));
  return Next<AllReduce<kForm>>()(backend, inputs, options);
}

template <int kForm>
WorkPointer AllGather(void* backend, const void* outputs, const Tensors& inputs,
                      const void* options) {
  Announce(kAllGather, BytesOf(inputs));
  return Next<AllGather<kForm>>()(backend, outputs, inputs, options);
}

WorkPointer AllToAll(void* backend, const void* outputs, const Tensors& inputs,
                     const void* options) {
  Announce(kAllToAll, BytesOf(inputs));
  return Next<AllToAll>()(backend, outputs, inputs, options);
}

WorkPointer AllToAllSingle(void* backend, const void* output, const Tensor& input,
                           const void* output_counts, const void* input_counts,
                           const void* options) {
  Announce(kAllToAll, BytesOf(input));
  return Next<AllToAllSingle>()(backend, output, input, output_counts, input_counts, options);
}

WorkPointer Broadcast(void* backend, const Tensors& inputs, const Rooted& options) {
  Announce(kBroadcast, BytesOf(inputs), options.root);
  return Next<Broadcast>()(backend, inputs, options);
}

WorkPointer Reduce(void* backend, const Tensors& inputs, const void* options) {
  Announce(kReduce, BytesOf(inputs));
  return Next<Reduce>()(backend, inputs, options);
}

WorkPointer Gather(void* backend, const void* outputs, const Tensors& inputs,
                   const Rooted& options) {
  Announce(kGather, BytesOf(inputs), options.root);
  return Next<Gather>()(backend, outputs, inputs, options);
}

WorkPointer Scatter(void* backend, const void* outputs, const TensorLists& inputs,
                    const Rooted& options) {
  Announce(kScatter, BytesOf(inputs), options.root);
  return Next<Scatter>()(backend, outputs, inputs, options);
}

WorkPointer Barrier(void* backend, const void* options) {
  Announce(kBarrier, 0);
  return Next<Barrier>()(backend, options);
}

template <typename Call>
WorkPointer Post(const void* backend, const Transfer& message, Call call) {
  BeginCall(message.operation->name);
  WorkPointer posted = Watching(call);
  StartTransfer(message, backend, posted.work);
  EndCall();
  return posted;
}

template <const Operation& kOperation>
WorkPointer Message(void* backend, const Tensors& tensors, int peer, int tag) {
  return Post(backend,
              {.operation = &kOperation, .bytes = BytesOf(tensors), .peer = peer, .tag = tag},
              [&] { return Next<Message<kOperation>>()(backend, tensors, peer, tag); });
}

WorkPointer ReceiveFromAny(void* backend, const Tensors& tensors, int tag) {
  return Post(backend,
              {.operation = &kReceiveFrom, .bytes = BytesOf(tensors), .peer = -1, .tag = tag},
              [&] { return Next<ReceiveFromAny>()(backend, tensors, tag); });
}

template <int kForm>
bool Wait(void* work, int64_t timeout) {
  const auto call = [&] { return Next<Wait<kForm>>()(work, timeout); };
  const std::optional<Transfer> transfer = TransferOf(work);
  if (!transfer) return call();
  BeginWait(*transfer, transfer->operation->wait_name);
  if (!Watching(call)) {
    AbandonCall();  // The work was aborted.
    return false;
  }
  EndWait(*transfer, work, transfer->IsReceive() ? source_of(work) : -1);
  return true;
}

// A message completes only inside its wait, so this can find only a collective done, or failed.
bool IsCompleted(void* work) {
  const std::optional<Transfer> transfer = TransferOf(work);
  const uint64_t began = Ticks();
  const bool is_completed = Next<IsCompleted>()(work);
  if (transfer && is_completed && !transfer->IsMessage()) {
    BeginWait(*transfer, kPollName);
    if (has_succeeded(work)) {
      EndWait(*transfer, work, -1);
    } else {
      ForgetWork(work);
      AbandonCall();
    }
  } else if (transfer && !is_completed && Recording()) {
    AddPolls({kPollName, format::Api::kMpi, nullptr}, PollTimes::Of(began, Ticks()));
  }
  return is_completed;
}

void DestroyWork(void* work) {
  ForgetWork(work);
  Next<DestroyWork>()(work);
}

void ReduceBucket(void* reducer, void* bucket) {
  EnterBucket(reducer, bucket);
  Watching([&] { Next<ReduceBucket>()(reducer, bucket); });
  LeaveBucket();
}

// The reducer waits on futures, in code that is inlined. All else that it does there is CopyBucket.
void FinishBackward(void* reducer) {
  AwaitBucket(reducer);
  Watching([&] { Next<FinishBackward>()(reducer); });
  EndBucketWait(reducer, nullptr);
}

void CopyBucket(void* reducer, void* bucket) {
  EndBucketWait(reducer, bucket);
  Next<CopyBucket>()(reducer, bucket);
  AwaitBucket(reducer);
}

struct Hook {
  void *function, **next;
  const char *name, *other_name;  // The second is another version's, or null.
};

template <auto kHook>
Hook HookOn(const char* name, const char* other_name = nullptr) {
  return {reinterpret_cast<void*>(kHook), &next<kHook>, name, other_name};
}

// Adds those that the library has, and returns whether that is all.
bool Find(void* library, std::initializer_list<Hook> hooks, std::vector<Import>& imports) {
  const size_t wanted = imports.size() + hooks.size();
  for (const Hook& hook : hooks) {
    for (const char* name : {hook.name, hook.other_name}) {
      if (name == nullptr || *hook.next != nullptr) continue;
      *hook.next = dlsym(library, name);
      if (*hook.next != nullptr) imports.push_back({name, hook.function});
    }
  }
  return imports.size() == wanted;
}

}  // namespace

bool WatchGroups(void* library) {
  std::vector<Import> imports;
  return Find(library, {HookOn<ConstructBackend>("_ZN4c10d7BackendC2Eii")}, imports) &&
         RedirectCalls("libtorch", imports);
}

#define GLOO(rest) "_ZN4c10d16ProcessGroupGloo" rest
#define TENSORS "RSt6vectorIN2at6TensorESaIS3_EE"
#define LISTS_AND_TENSORS "RSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_"
#define TENSORS_AND_COUNTS "RN2at6TensorES3_RSt6vectorIlSaIlEES7_"
#define STRING "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define WAIT "4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"

bool WatchGloo(void* library) {
  source_of = reinterpret_cast<decltype(source_of)>(
      dlsym(library, "_ZNK4c10d16ProcessGroupGloo8RecvWork10sourceRankEv"));
  has_succeeded =
      reinterpret_cast<decltype(has_succeeded)>(dlsym(library, "_ZNK4c10d4Work9isSuccessEv"));
  std::vector<Import> imports;
  const bool has_all = Find(
      library,
      {HookOn<InitialiseBackend>("_ZN4c10d7Backend4initEv"),
       HookOn<DestroyBackend>("_ZN4c10d7BackendD2Ev"),
       HookOn<Store>("_ZN4c10d11PrefixStore3setE" STRING "RKSt6vectorIhSaIhEE",
                     "_ZN4c10d11PrefixStore3setERKSsRKSt6vectorIhSaIhEE"),
       HookOn<Fetch>("_ZN4c10d11PrefixStore3getE" STRING, "_ZN4c10d11PrefixStore3getERKSs"),
       HookOn<Enqueue>(GLOO("7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_"
                            "target_default_null_typeIS3_EEEE")),
       HookOn<AllReduce<0>>(GLOO("9allreduceE" TENSORS "RKNS_16AllreduceOptionsE")),
       HookOn<AllReduce<1>>(
           GLOO("19allreduce_coalescedE" TENSORS "RKNS_25AllreduceCoalescedOptionsE")),
       HookOn<AllReduce<2>>(GLOO("16allreduce_sparseE" TENSORS "RKNS_16AllreduceOptionsE")),
       HookOn<AllGather<0>>(GLOO("9allgatherE" LISTS_AND_TENSORS "RKNS_16AllgatherOptionsE")),
       HookOn<AllGather<1>>(
           GLOO("19allgather_coalescedE" LISTS_AND_TENSORS "RKNS_16AllgatherOptionsE")),
       HookOn<AllToAllSingle>(
           GLOO("13alltoall_baseE" TENSORS_AND_COUNTS "RKNS_15AllToAllOptionsE"),
           GLOO("17all_to_all_singleE" TENSORS_AND_COUNTS "RKNS_15AllToAllOptionsE")),
       HookOn<Broadcast>(GLOO("9broadcastE" TENSORS "RKNS_16BroadcastOptionsE")),
       HookOn<Reduce>(GLOO("6reduceE" TENSORS "RKNS_13ReduceOptionsE")),
       HookOn<Gather>(GLOO("6gatherE" LISTS_AND_TENSORS "RKNS_13GatherOptionsE")),
       HookOn<Scatter>(GLOO("7scatterE" TENSORS "RS1_IS5_SaIS5_EERKNS_14ScatterOptionsE")),
       HookOn<Barrier>(GLOO("7barrierERKNS_14BarrierOptionsE")),
       HookOn<Message<kSendTo>>(GLOO("4sendE" TENSORS "ii")),
       HookOn<Message<kReceiveFrom>>(GLOO("4recvE" TENSORS "ii")),
       HookOn<ReceiveFromAny>(GLOO("13recvAnysourceE" TENSORS "i")),
       HookOn<Wait<0>>("_ZN4c10d4Work" WAIT),
       HookOn<Wait<1>>(GLOO("8SendWork" WAIT)),
       HookOn<Wait<2>>(GLOO("8RecvWork" WAIT)),
       HookOn<IsCompleted>("_ZN4c10d4Work11isCompletedEv"),
       HookOn<DestroyWork>("_ZN4c10d4WorkD2Ev"),
       HookOn<ReduceBucket>("_ZN4c10d7Reducer17all_reduce_bucketERNS0_6BucketE"),
       HookOn<FinishBackward>("_ZN4c10d7Reducer17finalize_backwardEv"),
       HookOn<CopyBucket>("_ZN4c10d7Reducer21finalize_bucket_denseERNS0_6BucketE")},
      imports);
  // Older versions have no all-to-all of lists.
  Find(library, {HookOn<AllToAll>(GLOO("8alltoallE" TENSORS "S6_RKNS_15AllToAllOptionsE"))},
       imports);
  // A build that binds these names to itself, as with -Bsymbolic, has no calls to redirect.
  return has_all && source_of != nullptr && has_succeeded != nullptr &&
         FindTensorFunctions(library) && RedirectCalls("libtorch", imports);
}

}  // namespace gpuprof::distributed
