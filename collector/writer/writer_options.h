// What the recorder passes on to its writer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/format/schema.h"
#include "collector/settings.h"

namespace gpuprof {

struct WriterOptions {
  std::string folder;
  std::vector<std::string> spool_folders;  // In order, for when `folder` does not suit a spool.
  uint64_t max_size = UINT64_MAX;
  std::optional<SlowRange> keep_when{};
  uint32_t keep_count = 1;
};

// Why and when recording ended.
struct TraceEnd {
  format::Ending reason;
  uint64_t time;
};

}  // namespace gpuprof
