// The resolved frames that `gpuprof pack` stores in a trace: Frame.symbols in trace.proto.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "viewer-export/model/source_frame.h"
#include "viewer-export/model/stack_table.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

using PackedSymbols = std::map<Module, std::map<uint64_t, SourceFrames>>;

// Whatever is intact. Where a trace was packed twice, the later names win.
PackedSymbols ReadPackedSymbols(const TraceFile& file);

// Null if the address is not there.
const SourceFrames* FindPacked(const PackedSymbols& symbols, const Module& module,
                               uint64_t address);

// Frame messages with only `symbols` set, each leaving room for a frame's facts.
std::vector<std::string> EncodePackedSymbols(const PackedSymbols& symbols);

}  // namespace gpuprof
