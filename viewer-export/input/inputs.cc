#include "viewer-export/input/inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

#include "viewer-export/base/error.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> TracesAt(const std::string& path) {
  std::error_code error;
  std::vector<std::string> files;
  if (fs::is_directory(path, error)) {
    for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
      if (entry->path().native().ends_with(kTraceSuffix)) files.push_back(entry->path());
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

// By the file's index.
struct Opened {
  std::map<size_t, TraceFile> traces;
  std::map<size_t, std::string> problems;

  void Merge(Opened& other) {
    traces.merge(other.traces);
    problems.merge(other.problems);
  }
};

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

std::vector<TraceFile> OpenTraces(const std::vector<std::string>& files, Notes& notes, Team& team) {
  Opened opened;
  std::mutex mutex;
  ParallelFor(files.size(), [&](size_t i) {
    if (i % team.Size() != team.Index()) return;
    Opened one;
    try {
      one.traces.emplace(i, OpenTrace(files[i]));
    } catch (const Error& error) {
      one.problems.emplace(i, error.what());
    }
    const std::lock_guard lock(mutex);
    opened.Merge(one);
  });
  team.Pool(opened);
  std::vector<TraceFile> traces;
  traces.reserve(opened.traces.size());
  for (auto& [index, trace] : opened.traces) traces.push_back(std::move(trace));
  std::vector<std::string> problems;
  problems.reserve(opened.problems.size());
  for (auto& [index, problem] : opened.problems) problems.push_back(std::move(problem));
  if (traces.empty() && problems.size() == 1) throw Error(problems[0]);
  if (traces.empty() && !problems.empty()) {
    throw Error(fmt::format("none of {} files can be used: {}", files.size(), problems[0]));
  }
  for (const std::string& problem : problems) notes.Add("skipped: " + problem);
  return traces;
}

}  // namespace gpuprof
