#include "viewer-export/input/inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <tuple>

#include "viewer-export/base/error.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/input/foreign/byte_stream.h"
#include "viewer-export/input/foreign/imported_runs.h"
#include "viewer-export/input/gprof_files.h"
#include "viewer-export/input/input_format.h"
#include "viewer-export/input/nsight/report_file.h"

// Each is defined in its format's folder. A file goes to the first that takes it.
#define GPUPROF_INPUTS(X) X(kGprofInput) X(kKinetoInput) X(kNsightInput)

namespace gpuprof {

#define DECLARE(name) extern const InputFormat name;
GPUPROF_INPUTS(DECLARE)

namespace {

namespace fs = std::filesystem;

#define ADDRESS(name) &(name),
constexpr const InputFormat* kInputs[] = {GPUPROF_INPUTS(ADDRESS)};

bool IsCompressed(const fs::path& path) {
  const std::set<fs::path> suffixes{".gz", ".zst", ".xz", ".bz2"};
  return suffixes.contains(path.extension());
}

fs::path WithoutCompression(fs::path path) {
  return IsCompressed(path) ? path.replace_extension() : path;
}

bool HasOurSuffix(const fs::path& path) {
  return WithoutCompression(path).extension() == kTraceSuffix;
}

Content ContentOf(const std::string& path) try {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return Content::kOther;
  const std::string head = foreign::HeadOf(path, kHeadBytes);
  for (const InputFormat* input : kInputs) {
    const Content content = input->recognise(path, head);
    if (content != Content::kOther) return content;
  }
  return Content::kOther;
} catch (const Error&) {
  // One that may be a rank's is taken so that it gets an error, and is not left out without a word.
  const fs::path suffix = WithoutCompression(path).extension();
  return suffix == ".json" || suffix == ".sqlite" ? Content::kRecording : Content::kOther;
}

Content ContentInFolder(const std::string& path, Wanted wanted) {
  if (HasOurSuffix(path))
    return wanted == Wanted::kOtherFormats ? Content::kOther : Content::kRecording;
  if (wanted == Wanted::kOurTraces) return Content::kOther;
  const Content content = ContentOf(path);
  const std::string plain = WithoutCompression(path);
  const bool is_listed =
      std::ranges::any_of(kInputs, [&](const auto* input) { return input->is_listed(plain); });
  return content == Content::kOther && is_listed ? Content::kRecording : content;
}

std::vector<std::string> TracesAt(const std::string& path, Wanted wanted) {
  std::error_code error;
  std::vector<std::string> files;
  const bool is_folder = fs::is_directory(path, error);
  if (is_folder) {
    for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
      files.push_back(entry->path());
    }
  }
  if (error) {
    throw Error(fmt::format("cannot read {}: {}; give the folder that a run recorded to", path,
                            error.message()));
  }
  if (!is_folder) return {path};

  std::ranges::sort(files);
  std::vector<Content> contents(files.size());
  ParallelFor(files.size(), [&](size_t i) { contents[i] = ContentInFolder(files[i], wanted); });
  const Content taken = std::ranges::count(contents, Content::kRecording) != 0
                            ? Content::kRecording
                            : Content::kOurExport;
  std::vector<std::string> traces;
  for (size_t i = 0; i < files.size(); ++i) {
    if (contents[i] == taken) traces.push_back(std::move(files[i]));
  }
  return traces;
}

// The last by name of the folders directly in `paths` that have our traces, such as incidents do.
std::string FolderWithTraces(const std::vector<std::string>& paths) {
  const auto entries_of = [](const fs::path& folder) {
    std::set<fs::path> entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      entries.insert(entry->path());
    }
    return entries;
  };
  std::string found;
  for (const std::string& path : paths) {
    for (const fs::path& inner : entries_of(path)) {
      if (std::ranges::any_of(entries_of(inner), HasOurSuffix)) found = inner;
    }
  }
  return found;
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
  const fs::path suffix = fs::path(path).extension();
  if (suffix == ".xz" || suffix == ".bz2" || (IsCompressed(path) && HasOurSuffix(path))) {
    return {.problem = path + " is compressed; decompress it first"};
  }
  return {.problem = path +
                     " is not a gpuprof trace, torch.profiler's JSON, or Nsight Systems' "
                     "SQLite or report; give one of those, or their folder"};
} catch (const Error& error) {
  return {.problem = error.what()};
}

// A copy may have been taken while its process ran, or before it was packed, or be an export. The
// fullest one counts.
void DropCopies(std::vector<Trace>& traces, Notes& notes) {
  const auto fullness = [](const Trace& trace) {
    const Process& process = trace.process;
    return std::tuple(!process.IsFromOurExport(), process.importer, trace.alive_at, trace.bytes);
  };
  std::map<std::pair<uint64_t, Pid>, size_t> places;
  std::vector<Trace> distinct;
  for (Trace& trace : traces) {
    const Process& process = trace.process;
    const auto [place, is_new] = places.try_emplace({process.token, process.pid}, distinct.size());
    if (is_new || process.token == 0) {
      distinct.push_back(std::move(trace));
      continue;
    }
    Trace& kept = distinct[place->second];
    if (fullness(trace) > fullness(kept)) std::swap(trace, kept);
    // A file beside its import, or beside another export of the same run, is no surprise.
    if (WasJustImported(kept) != WasJustImported(trace) || trace.process.IsFromOurExport())
      continue;
    notes.Add(
        NoteKind::kCopySkipped,
        fmt::format("{} and {} are the same process, which counts once", kept.path, trace.path));
  }
  traces = std::move(distinct);
}

}  // namespace

std::vector<std::string> FindTraces(const std::vector<std::string>& paths, Wanted wanted) {
  std::vector<std::string> files;
  std::set<fs::path> seen;
  std::string listed;
  for (const std::string& path : paths) {
    listed += (listed.empty() ? "" : ", ") + path;
    for (std::string& file : TracesAt(path, wanted)) {
      // One path lists no file twice, and resolving thousands is slow on a network.
      std::error_code error;
      const fs::path real = paths.size() > 1 ? fs::canonical(file, error) : fs::path();
      if (real.empty() || seen.insert(real).second) files.push_back(std::move(file));
    }
  }
  if (files.empty()) {
    if (const std::string inner = wanted == Wanted::kOtherFormats ? "" : FolderWithTraces(paths);
        !inner.empty()) {
      throw Error(
          fmt::format("no traces in {}; give one of its folders, such as {}", listed, inner));
    }
    const char* ours =
        "a process leaves a .gprof file once it has a traced event or 100 ms of CPU time";
    const char* theirs = "no file directly in it is from torch.profiler or Nsight Systems";
    throw Error(wanted == Wanted::kAllFormats
                    ? fmt::format("no traces in {}; {}, and {}", listed, ours, theirs)
                    : fmt::format("no traces in {}; {}", listed,
                                  wanted == Wanted::kOurTraces ? ours : theirs));
  }
  foreign::DropExportedReports(files);
  return files;
}

bool IsRecording(const std::string& path) { return ContentOf(path) == Content::kRecording; }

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
  foreign::ResolveImports(traces, notes);
  return traces;
}

}  // namespace gpuprof
