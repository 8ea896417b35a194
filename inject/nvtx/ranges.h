// NVTX ranges and marks. These are the functions that NVTX calls, on the program's threads.
#pragma once

#include "inject/nvtx/names.h"

namespace gpuprof::nvtx {

// Pushes and pops return the range's zero-based level; a pop with nothing open, a negative number.
int PushEx(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes);
int PushA(const char* name);
int PushW(const wchar_t* name);
int Pop(nvtxDomainHandle_t domain);
int PopDefault();

nvtxRangeId_t StartEx(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes);
nvtxRangeId_t Start(std::string_view name);
void End(nvtxRangeId_t id);

// Gives an event a range's name and attributes, apart from their message.
void Describe(PendingEvent& event, nvtxDomainHandle_t domain, const nvtxEventAttributes_t& given,
              std::string_view name);

void MarkEx(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes);
void Mark(std::string_view name);

}  // namespace gpuprof::nvtx
