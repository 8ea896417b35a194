// Reads a Chrome trace of any size, one event at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/input/kineto/json.h"

namespace gpuprof::foreign {

// A value lasts only until the call that gets it returns.
class TraceJsonHandler {
 public:
  virtual ~TraceJsonHandler() = default;

  // Returns why the event cannot be used, or null.
  virtual const char* OnEvent(const Json& event) = 0;
  // For what stands beside "traceEvents", before or after it.
  virtual void OnMember(std::string_view key, const Json& value) = 0;
};

struct TraceJsonOutcome {
  bool is_cut_short = false;
  std::vector<std::string> losses;  // Each names the file, the place and the cause.
};

// Whether a file that starts so is JSON, and whether it then seems to be a trace.
bool StartsAsJson(std::string_view head);
bool StartsAsTraceJson(std::string_view head);

// Throws Error if the file has no list of events, or passes a limit.
TraceJsonOutcome ReadTraceJson(const std::string& path, TraceJsonHandler& handler);

}  // namespace gpuprof::foreign
