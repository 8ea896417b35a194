// The messages of trace.proto that describe a process, a label and a module.
#pragma once

#include <string>
#include <string_view>

#include "viewer-export/model/label.h"
#include "viewer-export/model/process.h"
#include "viewer-export/model/stack_table.h"

namespace gpuprof {

// These throw MalformedMessage.
Label ParseLabel(std::string_view message);
Module ParseModule(std::string_view message);
Process ParseProcess(std::string_view message);

// Text is cut to kMaxNameBytes.
std::string Encode(const Label& label);
std::string Encode(const Module& module);
std::string Encode(const Process& process);

}  // namespace gpuprof
