// What the commands do with our own files, beside reading them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/output.h"
#include "viewer-export/model/trace.h"
#include "viewer-export/symbols/symbolizer.h"

namespace gpuprof {

inline constexpr std::string_view kTraceSuffix = ".gprof";

// The process that the file describes, without a look at its spool.
std::optional<Process> PeekProcess(const std::string& path);

// Throws Error, naming the cause, if nothing in `content` can be read.
Trace OpenTraceInMemory(const std::string& name, std::string content);

// Whether the trace was made from a file of another format on opening, and so has no file of its
// own. If so, SaveImported writes that, and finishes the output.
bool WasJustImported(const Trace& trace);
void SaveImported(const Trace& trace, Output& output);

// Writes a copy of a trace, with what its spool holds, and finishes the output. The copy of one
// that is running ends as a snapshot, and has every event from before `asked_at`, for which this
// may wait. Throws Error.
void SaveSnapshot(const std::string& path, std::chrono::system_clock::time_point asked_at,
                  Output& output, Notes& notes);

// Makes a trace readable anywhere: folds its spool in, and appends the names of its addresses.
// It only appends, and only what is new. Throws Error if it cannot, as while the process still
// runs. `exited` is a process that is known to have ended by itself, even if no hook saw that.
void PackTrace(const std::string& path, Symbolizer& symbolizer, Notes& notes,
               std::optional<Pid> exited);

}  // namespace gpuprof
