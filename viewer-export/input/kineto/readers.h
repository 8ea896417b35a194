#pragma once

#include <memory>

#include "viewer-export/input/foreign/recording.h"
#include "viewer-export/input/kineto/json_reader.h"

namespace gpuprof::foreign {

// Adds a Chrome trace to a recording, which must outlive it.
class ChromeTraceReader : public TraceJsonHandler {
 public:
  virtual void Finish() = 0;  // After the whole file.
};

std::unique_ptr<ChromeTraceReader> MakeTorchTraceReader(Recording& recording);
std::unique_ptr<ChromeTraceReader> MakeChromeExportReader(Recording& recording);

}  // namespace gpuprof::foreign
