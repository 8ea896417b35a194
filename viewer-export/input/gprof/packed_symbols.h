// The resolved frames that `gpuprof pack` stores in a trace: Frame.symbols in trace.proto.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "viewer-export/input/gprof/trace_file.h"
#include "viewer-export/model/source_frame.h"
#include "viewer-export/model/stack_table.h"

namespace gpuprof {

// Whatever is intact. Where a trace was packed twice, the later names win.
ResolvedAddresses ReadPackedSymbols(const TraceFile& file);
// Reads every frame.
RecordedFunctions ReadRecordedFunctions(const TraceFile& file);

// Frame messages with only `symbols` set, each leaving room for a frame's status.
std::vector<std::string> EncodePackedSymbols(const ResolvedAddresses& symbols);

}  // namespace gpuprof
