#include "tools/gpuprof/pack.h"

#include <fmt/core.h>

#include <atomic>
#include <filesystem>
#include <mutex>

#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/selection.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/input/gprof_files.h"

namespace gpuprof {
namespace {

uint64_t SizeOf(const std::vector<std::string>& files) {
  uint64_t bytes = 0;
  for (const std::string& file : files) {
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(file, error);
    bytes += error ? 0 : size;
  }
  return bytes;
}

}  // namespace

size_t PackAll(const std::vector<std::string>& files, const SymbolPaths& paths, Notes& notes,
               std::optional<Pid> exited) {
  Symbolizer symbolizer(paths);
  std::mutex mutex;
  std::atomic<size_t> packed = 0;
  const ProgressBar bar("packing", SizeOf(files));
  ParallelFor(files.size(), [&](size_t i) {
    Notes its_notes;
    try {
      PackTrace(files[i], symbolizer, its_notes, exited);
      ++packed;
    } catch (const Error& error) {
      its_notes.Add(NoteKind::kNotPacked, error.what());
    }
    const std::lock_guard lock(mutex);
    notes.Merge(its_notes);
  });
  return packed;
}

int RunPack(const Arguments& arguments) {
  // The point is a folder that reads anywhere, so all of its runs are packed.
  std::vector<std::string> files;
  Notes notes;
  for (const Job& job :
       Selection(arguments, Selection::KeepAllRuns, Wanted::kOurTraces).Prepare({})) {
    for (const Trace& trace : job.run.traces) files.push_back(trace.path);
    notes.Merge(job.notes);
  }
  const size_t packed = PackAll(files, SymbolPathsOf(arguments), notes);
  Warn(notes);
  Say(fmt::format("packed {} of {} {}", packed, files.size(),
                  files.size() == 1 ? "trace" : "traces"));
  const bool has_skipped = notes.KindsWith(Severity::kDataLoss).contains(NoteKind::kFileSkipped);
  return packed == files.size() && !has_skipped ? 0 : 1;
}

}  // namespace gpuprof
