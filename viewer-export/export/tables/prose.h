// Sentences for a terminal.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "viewer-export/base/output.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

// The first line starts with `lead`, and the others with as many spaces. `room` is what follows.
void WriteWrapped(std::string lead, std::string_view text, size_t room, Output& output);

void WriteOutline(std::span<const OutlineLine> lines, size_t width, Output& output);

}  // namespace gpuprof
