#include "inject/cuda/call_table.h"

#include <algorithm>

namespace gpuprof::cuda {
namespace {

using format::Role;
using format::RoleOf;
using format::StartsWithAny;
using Names = std::initializer_list<std::string_view>;

bool IsAny(std::string_view name, Names names) {
  return std::ranges::find(names, name) != names.end();
}

bool HasAny(std::string_view name, Names words) {
  return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
}

CallTraits::Effect EffectOf(std::string_view verb) {
  using enum CallTraits::Effect;
  if (StartsWithAny(verb, {"StreamBeginCapture", "StreamBeginRecapture"}))
    return kBeginsStreamCapture;
  if (verb.starts_with("StreamEndCapture")) return kEndsStreamCapture;
  if (verb == "ProfilerStart") return kStartsProfiler;
  if (verb == "ProfilerStop") return kStopsProfiler;
  if (IsAny(verb, {"DeviceSynchronize", "ThreadSynchronize", "CtxSynchronize"})) {
    return kAwaitsContext;
  }
  if (verb == "StreamSynchronize") return kAwaitsStream;
  if (verb == "EventSynchronize") return kAwaitsEvent;
  if (verb == "StreamQuery") return kQueriesStream;
  if (verb == "EventQuery") return kQueriesEvent;
  if (verb.starts_with("EventRecord") || verb.ends_with("CtxRecordEvent")) return kRecordsEvent;
  if (verb == "EventDestroy") return kDestroysEvent;
  if (verb.ends_with("WaitEvent") ||
      StartsWithAny(verb, {"StreamWaitValue", "StreamBatchMemOp", "WaitExternal"})) {
    return kMakesStreamWait;
  }
  if (verb == "StreamDestroy") return kDestroysStream;
  if (IsAny(verb, {"DevicePrimaryCtxRetain", "CtxCreate", "GreenCtxCreate"}))
    return kCreatesContext;
  if (IsAny(verb, {"DeviceReset", "ThreadExit", "CtxDestroy", "GreenCtxDestroy",
                   "DevicePrimaryCtxReset", "DevicePrimaryCtxRelease"})) {
    return kDestroysContext;
  }
  if (IsAny(verb, {"GraphClone", "GraphAddChildGraphNode"})) return kClonesGraph;
  if (verb.starts_with("GraphInstantiate")) return kInstantiatesGraph;
  if (verb == "GraphExecUpdate") return kUpdatesExecutable;
  if (verb == "GraphExecDestroy") return kDestroysExecutable;
  return kNone;
}

// These calls are rare and slow, so the line that made one is worth a stack.
bool PreparesCode(std::string_view verb) {
  return StartsWithAny(verb, {"ModuleLoad", "LibraryLoad", "LinkComplete", "GraphInstantiate"});
}

// The calls without a role or an effect that make, move or end something.
bool Acts(std::string_view verb) {
  if (HasAny(verb, {"Get", "Attribute", "IsLoaded", "ChannelDesc", "TensorMap"})) return false;
  return HasAny(verb,
                {"Init",      "Create",   "Destroy",    "Load",      "Unload",     "Link",
                 "GraphAdd",  "Upload",   "SetParams",  "Map",       "Unmap",      "Address",
                 "Retain",    "Prefetch", "Advise",     "Discard",   "Decompress", "Trim",
                 "Import",    "Export",   "IpcOpen",    "IpcClose",  "SetAccess",  "ablePeerAccess",
                 "Multicast", "Signal",   "WriteValue", "AttachMem", "Flush",      "Checkpoint"});
}

}  // namespace

CallTraits ClassifyCall(std::string_view name) {
  const std::string_view plain = PlainCallName(name), verb = VerbOf(name);
  CallTraits traits{
      .role = RoleOf(verb),
      .effect = EffectOf(verb),
      .per_thread_stream = name.find("_pt", plain.size()) != std::string_view::npos,
      .returns_status = !StartsWithAny(
          plain, {"__cudaRegister", "__cudaUnregister", "cudaGetError", "cudaCreateChannelDesc"})};
  traits.takes_stack = traits.role != Role::kOther ||
                       traits.effect == CallTraits::kCreatesContext || PreparesCode(verb);
  if (traits.role != Role::kOther || traits.effect != CallTraits::kNone || Acts(verb)) {
    traits.subscription = CallTraits::kAlways;
  } else if (!verb.ends_with("CallConfiguration")) {  // The compiler's part of <<<>>>.
    traits.subscription = CallTraits::kOnRequest;
  }
  return traits;
}

}  // namespace gpuprof::cuda
