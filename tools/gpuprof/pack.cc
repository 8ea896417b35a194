#include "tools/gpuprof/pack.h"

#include <fmt/core.h>

#include <mutex>

#include "tools/gpuprof/input.h"
#include "tools/gpuprof/messages.h"
#include "viewer-export/read/error.h"
#include "viewer-export/read/pack.h"
#include "viewer-export/read/parallel.h"

namespace gpuprof {

PackCounts PackAll(const std::vector<std::string>& files, const SymbolPaths& paths, Notes& notes) {
  Symbolizer symbolizer(paths);
  std::mutex mutex;
  PackCounts counts;
  ParallelFor(files.size(), [&](size_t i) {
    Notes its_notes;
    bool packed = false, failed = false;
    try {
      packed = PackTrace(files[i], symbolizer, its_notes);
    } catch (const Error& error) {
      its_notes.Add(error.what());
      failed = true;
    }
    const std::lock_guard lock(mutex);
    notes.Merge(its_notes);
    counts.packed += packed;
    counts.failed += failed;
  });
  return counts;
}

int RunPack(const Arguments& arguments) {
  // The point is a folder that reads anywhere, so all of its runs are packed.
  Input input(arguments, Input::Default::kAllRuns);
  std::vector<std::string> files;
  for (const Run& run : input.runs) {
    for (const TraceFile& trace : run.traces) files.push_back(trace.bytes.path);
  }
  const PackCounts counts = PackAll(files, SymbolPathsOf(arguments), input.notes);
  Warn(input.notes);
  Say(fmt::format("packed {} of {} {}", counts.packed, files.size(),
                  files.size() == 1 ? "trace" : "traces"));
  return counts.failed == 0 ? 0 : 1;
}

}  // namespace gpuprof
