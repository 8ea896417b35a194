#include "inject/torch/operators.h"

#include <dlfcn.h>

#include <algorithm>
#include <memory>

#include "inject/cuda/stream_capture_count.h"
#include "inject/nvtx/trigger.h"
#include "inject/session/threads.h"
#include "inject/torch/shared_stack.h"

namespace gpuprof::torch {
namespace {

using format::Scope;

// Stands in for at::ObserverContext, which has nothing but a virtual destructor. PyTorch keeps it
// from an operator's begin to its end, on whichever thread, and frees it through our destructor.
struct Context {
  virtual ~Context() = default;
  uint64_t id = 0;
  bool took_stack = false;
  bool is_trigger = false;  // GPROF_CAPTURE names it. Its id is 0 if no capture opened.
};

// The layout of at::RecordFunctionCallback, which the shim checks.
struct Observer {
  static constexpr size_t kUserScope = 7;

  std::unique_ptr<Context> (*begin)(const void* record_function);
  void (*end)(const void* record_function, Context* context);
  double sampling_probability = 1;
  bool scopes[10] = {};
  bool needs_inputs = false, needs_outputs = false, needs_ids = false;
  char later_members[64] = {};  // A release that has more finds them zero.
};

using NameReader = const char* (*)(const void* record_function);
constinit NameReader name_of = nullptr;
constinit ShapeWriter write_shapes = nullptr;

// Threads take ids in blocks, so as not to share a counter.
uint64_t NewId() {
  constexpr uint64_t kBlock = 1 << 16;
  static constinit std::atomic<uint64_t> next_block{1};
  static GPROF_THREAD_LOCAL uint64_t next = 0;
  if (next % kBlock == 0) next = kBlock * next_block++;
  return next++;
}

void AddShapes(PendingEvent& event, const void* record_function, std::span<char> room) {
  const size_t size = write_shapes(record_function, room.data(), room.size());
  if (size > room.size()) {
    CountLoss(format::Loss::kNamesTruncated);
    std::ranges::fill(room.last(3), '.');
  }
  event.attributes.EndWithText(LabelTag::kInputShapes, {room.data(), std::min(size, room.size())});
}

template <Scope kScope>
std::unique_ptr<Context> Begin(const void* record_function) {
  // A graph that a stream capture builds now may be replayed in a later capture of ours.
  if (!Recording() && !(cuda::AnyStreamCaptureIsOpen() && BetweenCaptures())) return nullptr;
  const ErrnoGuard errno_guard;
  std::unique_ptr<Context> context(new (std::nothrow) Context);
  if (context == nullptr) {
    CountLoss(format::Loss::kEventsDropped);
    return nullptr;
  }
  PendingEvent event(Kind::kOperatorBegin);
  event.Set(Field::kId, context->id = NewId());
  const char* name = name_of(record_function);
  event.SetName(name != nullptr ? name : "");
  event.attributes.AddNumber(LabelTag::kScope, kScope);
  char shapes[4096];
  if (write_shapes != nullptr) AddShapes(event, record_function, shapes);
  // The Python frame that opens a range returns, or moves on, while the range lasts.
  context->took_stack = AttachStackUnlessShared(event, /*share=*/kScope == Scope::kOperator);
  Record(event);
  return context;
}

// A record_function block opens a capture as an NVTX range does.
std::unique_ptr<Context> BeginBlock(const void* record_function) {
  const char* name = nvtx::trigger::name.empty() ? nullptr : name_of(record_function);
  if (name == nullptr || !nvtx::trigger::Matches(name)) {
    return Begin<Scope::kUserRange>(record_function);
  }
  const ErrnoGuard errno_guard;
  BeginTrigger();
  std::unique_ptr<Context> context = Begin<Scope::kUserRange>(record_function);
  if (context == nullptr) context.reset(new (std::nothrow) Context);
  if (context == nullptr) {
    EndTrigger();
    return nullptr;
  }
  context->is_trigger = true;
  return context;
}

// Without a context the begin was not recorded, which the reader counts.
void End(const void* /*record_function*/, Context* context) {
  if (context != nullptr && context->took_stack) StopSharingStack();
  if (!(context != nullptr ? RecordingMayGoOn() : Recording())) return;
  PendingEvent event(Kind::kOperatorEnd);
  if (context != nullptr) event.Set(Field::kId, context->id);
  Record(event);
}

void EndBlock(const void* record_function, Context* context) {
  End(record_function, context != nullptr && context->id != 0 ? context : nullptr);
  if (context == nullptr || !context->is_trigger) return;
  const ErrnoGuard errno_guard;
  EndTrigger();
}

constinit bool records_gloo = false;
constinit std::atomic<void (*)()> explain_gloo{nullptr};

std::unique_ptr<Context> BeginIfGloo(const void* record_function) {
  const char* name = name_of(record_function);
  if (name == nullptr || !std::string_view(name).starts_with("gloo:")) return nullptr;
  if (const auto explain = explain_gloo.exchange(nullptr)) explain();
  return records_gloo ? Begin<Scope::kUserRange>(record_function) : nullptr;
}

void EndIfBegun(const void* record_function, Context* context) {
  if (context != nullptr) End(record_function, context);
}

// Returns PyTorch's function that adds an observer, or null.
auto FindInterface(void* library) {
  const auto add = reinterpret_cast<uint64_t (*)(Observer)>(
      dlsym(library, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"));
  name_of = reinterpret_cast<NameReader>(dlsym(library, "_ZNK2at14RecordFunction4nameEv"));
  return name_of != nullptr ? add : nullptr;
}

}  // namespace

void WatchGlooRanges(void* library, bool records, void (*explain)()) {
  const auto add = FindInterface(library);
  if (add == nullptr) {
    return Notice(
        {"torch.distributed's calls over gloo are not recorded: this build of PyTorch has "
         "no interface that we know. GPROF_TRACE=-distributed silences this"});
  }
  records_gloo = records;
  explain_gloo = explain;
  Observer ranges{.begin = BeginIfGloo, .end = EndIfBegun};
  ranges.scopes[Observer::kUserScope] = true;
  add(ranges);
}

bool WatchOperators(void* library, ShapeWriter shapes) {
  const auto add = FindInterface(library);
  if (add == nullptr) return false;
  write_shapes = shapes;

  // An observer for each kind of scope, since only PyTorch's headers could read it from the record.
  Observer operators{.begin = Begin<Scope::kOperator>, .end = End};
  std::ranges::fill(operators.scopes, true);
  operators.scopes[Observer::kUserScope] = false;
  Observer ranges{.begin = BeginBlock, .end = EndBlock};
  ranges.scopes[Observer::kUserScope] = true;
  operators.needs_inputs = ranges.needs_inputs = shapes != nullptr;
  add(operators);
  add(ranges);
  return true;
}

}  // namespace gpuprof::torch
