// With every start method, a worker opens the null device for its stdin in a function that
// BaseProcess._bootstrap calls. An audit hook sees that, and reads the process object from the
// frame. Only processes that may be workers get the hook, and it runs no Python code.
#include "inject/python/process_name.h"

#include <algorithm>
#include <cstring>

#include "inject/python/c_api.h"
#include "inject/session/definitions.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

using python::api;
using python::Object;

constinit bool has_api = false, has_hook = false, is_named = false;
constinit const char* servant = nullptr;  // The name of a process that only serves the workers.

std::string NameOf(const Object& process) {
  const Object target = process.Attribute("_target");
  if (target.Attribute("__module__").Text() != "torch.utils.data._utils.worker") {
    return std::string(process.Attribute("_name").Text());
  }
  const Object parameters = target.Attribute("__code__").Attribute("co_varnames");
  for (ssize_t i = 0; !parameters.Item(i).Text().empty(); ++i) {
    if (parameters.Item(i).Text() != "worker_id") continue;
    const long id = process.Attribute("_args").Item(i).Number();
    if (id >= 0) return "DataLoader worker " + std::to_string(id);
  }
  return "DataLoader worker";
}

void NameIfBootstrapping(void* open_arguments) {
  if (Object(api.item(open_arguments, 0)).Text() != "/dev/null") return;
  void* frame = api.current_frame();
  const Object caller(frame != nullptr ? api.attribute(frame, "f_back") : nullptr);
  const Object code = caller.Attribute("f_code");
  if (code.Attribute("co_name").Text() != "_bootstrap" ||
      !code.Attribute("co_filename").Text().ends_with("multiprocessing/process.py")) {
    return;
  }
  is_named = true;
  const std::string name = NameOf(caller.Attribute("f_locals").Value("self"));
  PendingEvent event(Kind::kProcessName);
  event.SetName(name);
  RecordName(event, 0);
}

int OnAuditEvent(const char* event, void* arguments, void* /*data*/) {
  if (is_named || std::strcmp(event, "open") != 0) return 0;
  const ErrnoGuard errno_guard;
  try {
    NameIfBootstrapping(arguments);
  } catch (const std::bad_alloc&) {
    CountLoss(format::Loss::kEventsDropped);
  }
  return 0;
}

bool StartsForkServer(const std::string& word) {
  return word.find("from multiprocessing.forkserver import") != std::string::npos;
}

bool StartsWorkers(const std::string& word) {
  return word.starts_with("from multiprocessing.spawn import") || StartsForkServer(word) ||
         word == "--multiprocessing-fork" || word.ends_with("loky.backend.popen_loky_posix");
}

bool StartsTracker(const std::string& word) {
  return word.find(".resource_tracker import main") != std::string::npos;
}

void Start() {
  has_api = IsEnabled(Source::kPython) && python::ResolveApi();
  if (!has_api) return;
  const auto& command = ThePlan().process.command;
  if (std::ranges::any_of(command, StartsTracker)) servant = "resource tracker";
  if (std::ranges::any_of(command, StartsForkServer)) servant = "fork server";
  if (std::ranges::any_of(command, StartsWorkers))
    has_hook = api.add_hook(OnAuditEvent, nullptr) == 0;
}

// Most of them do too little for a trace, and a name in a channel in memory gives them none.
void NameIfServant() {
  if (servant == nullptr || std::exchange(is_named, true)) return;
  PendingEvent event(Kind::kProcessName);
  event.SetName(servant);
  DefineByKey(event, 0);
  if (Channel* channel = TheRecorder()->NewMemoryChannel(ChannelUse::kSamples))
    channel->Emit(event, Ticks());
}

int AddHook(void* /*data*/) {
  if (!has_hook) has_hook = api.add_hook(OnAuditEvent, nullptr) == 0;
  api.clear_error();
  return 0;
}

// Adding a hook runs the program's own, and no Python code may run until CPython has reset the GIL.
void AfterFork() {
  is_named = false;
  if (has_api && !has_hook && api.is_initialized() != 0 && api.this_thread_state() != nullptr &&
      api.holds_gil() != 0) {
    const ErrnoGuard errno_guard;
    api.call_later(AddHook, nullptr);
  }
}

}  // namespace

constinit const SourceHooks kProcessNameHooks{.start = Start,
                                              .open = NameIfServant,
                                              .reset_in_child = [] { servant = nullptr; },
                                              .forked = AfterFork};

}  // namespace gpuprof
