#include "viewer-export/input/inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <tuple>

#include "viewer-export/base/error.h"
#include "viewer-export/input/input_format.h"

// Each is defined in its format's folder. A file goes to the first that takes it.
#define GPUPROF_INPUTS(X) X(kGprofInput)

namespace gpuprof {

#define DECLARE(name) extern const InputFormat name;
GPUPROF_INPUTS(DECLARE)

namespace {

namespace fs = std::filesystem;

#define ADDRESS(name) &(name),
constexpr const InputFormat* kInputs[] = {GPUPROF_INPUTS(ADDRESS)};

// Such a file is listed so that it gets an error, rather than being left out without a word.
bool IsCompressed(const fs::path& path) {
  const std::set<fs::path> suffixes{".gz", ".zst", ".xz", ".bz2"};
  return suffixes.contains(path.extension());
}

bool IsListed(fs::path path) {
  if (IsCompressed(path)) path.replace_extension();
  return std::ranges::any_of(kInputs,
                             [&](const auto* input) { return input->is_listed(path.native()); });
}

std::vector<std::string> TracesAt(const std::string& path) {
  std::error_code error;
  std::vector<std::string> files;
  if (fs::is_directory(path, error)) {
    for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
      if (IsListed(entry->path())) files.push_back(entry->path());
    }
  } else {
    files.push_back(path);
  }
  if (error) {
    throw Error(fmt::format("cannot read {}: {}; give the folder that a run recorded to", path,
                            error.message()));
  }
  std::ranges::sort(files);
  return files;
}

struct OpenedFile {
  size_t input = 0;  // An index into kInputs.
  std::vector<Trace> traces;
  std::string problem;  // If there are none.

  void Serialise(Archive& archive) {
    archive(input, problem);
    traces.resize(archive.Count(traces.size()));
    for (Trace& trace : traces) {
      // No other thread has the source yet.
      const auto source = archive.IsReading() ? kInputs[input]->make_empty_source()
                                              : std::const_pointer_cast<EventSource>(trace.source);
      archive(static_cast<TraceInfo&>(trace), *source);
      trace.source = source;
    }
  }
};

OpenedFile Open(const std::string& path) try {
  for (size_t input = 0; input < std::size(kInputs); ++input) {
    std::vector<Trace> traces = kInputs[input]->open(path);
    if (!traces.empty()) return {input, std::move(traces)};
  }
  if (IsCompressed(path)) return {.problem = path + " is compressed; decompress it first"};
  return {.problem = path + " is not a gpuprof trace; give a .gprof file or the folder of a run"};
} catch (const Error& error) {
  return {.problem = error.what()};
}

// A copy may have been taken while its process ran, or before it was packed. The fullest one
// counts.
void DropCopies(std::vector<Trace>& traces, Notes& notes) {
  const auto fullness = [](const Trace& trace) { return std::tuple(trace.alive_at, trace.bytes); };
  std::map<std::tuple<uint64_t, Pid, HostTime>, size_t> places;
  std::vector<Trace> distinct;
  for (Trace& trace : traces) {
    const Process& process = trace.process;
    const auto [place, is_new] =
        places.try_emplace({process.token, process.pid, process.started_at}, distinct.size());
    if (is_new || process.token == 0) {
      distinct.push_back(std::move(trace));
      continue;
    }
    Trace& kept = distinct[place->second];
    if (fullness(trace) > fullness(kept)) std::swap(trace, kept);
    notes.Add(
        NoteKind::kCopySkipped,
        fmt::format("{} and {} are the same process, which counts once", kept.path, trace.path));
  }
  traces = std::move(distinct);
}

}  // namespace

std::vector<std::string> FindTraces(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  std::set<fs::path> seen;
  std::string listed;
  for (const std::string& path : paths) {
    listed += (listed.empty() ? "" : ", ") + path;
    for (std::string& file : TracesAt(path)) {
      // One path lists no file twice, and resolving thousands is slow on a network.
      std::error_code error;
      const fs::path real = paths.size() > 1 ? fs::canonical(file, error) : fs::path();
      if (real.empty() || seen.insert(real).second) files.push_back(std::move(file));
    }
  }
  if (files.empty()) {
    throw Error(
        fmt::format("no traces in {}; a process leaves a .gprof file once it has a traced "
                    "event or 100 ms of CPU time",
                    listed));
  }
  return files;
}

std::vector<Trace> OpenTraces(const std::vector<std::string>& files, Notes& notes, Team& team) {
  std::vector<Trace> traces;
  std::vector<std::string> problems;
  for (OpenedFile& file : team.Map(files.size(), [&](size_t i) { return Open(files[i]); })) {
    if (file.traces.empty()) problems.push_back(std::move(file.problem));
    std::ranges::move(file.traces, std::back_inserter(traces));
  }
  if (traces.empty() && problems.size() == 1) throw Error(problems[0]);
  if (traces.empty() && !problems.empty()) {
    throw Error(fmt::format("none of {} files can be used: {}", files.size(), problems[0]));
  }
  for (const std::string& problem : problems)
    notes.Add(NoteKind::kFileSkipped, "skipped: " + problem);
  DropCopies(traces, notes);
  return traces;
}

}  // namespace gpuprof
