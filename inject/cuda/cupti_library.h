// libcupti 12 or 13, loaded at run time. It is never linked, and a copy that we load is hidden from
// the loader's search by name, so the program's libraries get the copy that they would without us.
#pragma once

#include <cupti.h>

#include <optional>
#include <string>
#include <vector>

namespace gpuprof::cuda {

// Each of these functions is in every supported version.
#define GPROF_CUPTI_FUNCTIONS(X) \
  X(GetVersion)                  \
  X(GetResultString)             \
  X(GetTimestamp)                \
  X(GetCallbackName)             \
  X(GetContextId)                \
  X(GetDeviceId)                 \
  X(GetStreamIdEx)               \
  X(GetGraphId)                  \
  X(GetGraphNodeId)              \
  X(Subscribe)                   \
  X(Unsubscribe)                 \
  X(Finalize)                    \
  X(EnableCallback)              \
  X(ActivitySetAttribute)        \
  X(ActivityRegisterCallbacks)   \
  X(ActivityEnable)              \
  X(ActivityDisable)             \
  X(ActivityFlushAll)            \
  X(ActivityGetNextRecord)       \
  X(ActivityGetNumDroppedRecords)

struct Cupti {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define GPROF_DECLARE(name) decltype(&cupti##name) name = nullptr;
  GPROF_CUPTI_FUNCTIONS(GPROF_DECLARE)
#undef GPROF_DECLARE

  uint32_t version = 0;
  CUpti_SubscriberHandle subscriber = nullptr;

  std::string Describe(CUptiResult result) const;
};

struct Refusal {
  std::string message;  // The reason, and then the remedy.
  bool is_other_tool;
};

// Loads the best libcupti that accepts `callback` as its subscriber. `chosen` is GPROF_CUPTI, and
// `driver_version` is as in CUDA_VERSION. Call it only once the driver is loaded: some versions
// crash without it.
std::optional<Refusal> ConnectToCupti(Cupti& cupti, const std::string& chosen, int driver_version,
                                      CUpti_CallbackFunc callback);

// The paths of the loaded libraries whose file names start with `prefix`.
std::vector<std::string> LoadedLibraries(std::string_view prefix);

}  // namespace gpuprof::cuda
