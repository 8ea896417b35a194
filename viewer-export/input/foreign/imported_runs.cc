#include "viewer-export/input/foreign/imported_runs.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>
#include <map>
#include <set>
#include <string>

#include "viewer-export/input/foreign/thread_sweep.h"

namespace gpuprof::foreign {
namespace {

using format::RankSource;

// Files that state no ranks are one job only if they were recorded at once, give or take this.
constexpr int64_t kClockSlack = 1'000'000'000;
// Kineto counts its times from a multiple of this. Files that are further apart are never one job.
constexpr int64_t kKinetoPeriod = 7'889'238'000'000'000;

// On one clock for all imported traces.
HostTime Corrected(const Trace& trace, HostTime time) {
  return HostTime{trace.process.OnWallClock(time) + kHostTimeBias};
}

// The traces of one file, which are always in one run.
struct ImportedFile {
  std::vector<Trace*> traces;  // The first is no helper, if any is not.
  HostTime start{UINT64_MAX}, end{};

  const Process& Leader() const { return traces.front()->process; }
  bool HasRanks() const { return Leader().rank_source < RankSource::kOrder; }
  bool Overlaps(const ImportedFile& other) const { return start < other.end && other.start < end; }
  bool IsOfSameProcess(const ImportedFile& other) const {
    const Process &a = Leader(), &b = other.Leader();
    return a.pid == b.pid && a.host == b.host && a.importer == b.importer &&
           HasRanks() == other.HasRanks() && a.rank == b.rank;
  }
  // A rerun in a container often has the same pid, but counts its steps from the start again.
  bool Continues(const ImportedFile& earlier) const {
    const uint64_t progress = Leader().first_progress;
    return IsOfSameProcess(earlier) && start >= earlier.end &&
           (progress == 0 || progress > earlier.Leader().last_progress);
  }
};

// The files of one process, or of the processes that were recorded together, in order of time.
using Windows = std::vector<const ImportedFile*>;

struct ImportedJob {
  std::vector<Windows> members;
  std::set<Rank> ranks;
  uint32_t world_size = 0;
  HostTime end{};

  bool Accepts(const ImportedFile& file) const {
    const ImportedFile& first = *members.front().front();
    const uint32_t size = file.Leader().world_size;
    if (first.HasRanks() != file.HasRanks() || file.start - end > kKinetoPeriod ||
        (size != 0 && world_size != 0 && size != world_size)) {
      return false;
    }
    if (file.HasRanks()) return !ranks.contains(file.Leader().rank);
    return file.start < end + kClockSlack && first.Leader().importer == file.Leader().importer &&
           std::ranges::none_of(
               members,
               [&](const Windows& windows) { return file.IsOfSameProcess(*windows.back()); });
  }
};

std::vector<ImportedFile> GroupByFile(std::vector<Trace>& traces) {
  std::map<std::string, ImportedFile> by_hash;
  for (Trace& trace : traces) {
    if (!trace.process.IsImported() || trace.process.IsFromOurExport()) continue;
    ImportedFile& file = by_hash[trace.process.lineage];
    file.traces.push_back(&trace);
    file.start = std::min(file.start, Corrected(trace, trace.process.started_at));
    file.end = std::max(file.end, Corrected(trace, trace.LastSeen()));
  }
  std::vector<ImportedFile> files;
  for (auto& [hash, file] : by_hash) {
    std::ranges::stable_sort(file.traces, {}, [](const Trace* trace) {
      return std::pair(trace->process.rank_source, trace->process.rank);
    });
    files.push_back(std::move(file));
  }
  std::ranges::stable_sort(files, {}, &ImportedFile::start);
  return files;
}

// Some versions of Kineto write the base of their times last, so a file that is cut short lacks it.
// The other files then tell which multiple it was.
void RestoreLostBases(std::vector<Trace>& traces) {
  const auto start_of = [](const Trace& trace) -> int64_t {
    const bool is_kineto = trace.process.importer == format::Importer::kKineto;
    return is_kineto ? static_cast<int64_t>(trace.process.OnWallClock(trace.process.started_at))
                     : -1;
  };
  int64_t latest = 0;
  for (const Trace& trace : traces) latest = std::max(latest, start_of(trace));
  for (Trace& trace : traces) {
    const int64_t start = start_of(trace);
    if (trace.ending != format::Ending::kLimit || start < 0 || start > 2 * kKinetoPeriod) continue;
    trace.process.wall_offset +=
        (latest - start + kKinetoPeriod / 2) / kKinetoPeriod * kKinetoPeriod;
  }
}

// An export that was interrupted leaves its beginning beside the whole one that followed.
void DropBeginnings(std::vector<Trace>& traces, Notes& notes) {
  std::set<std::string> dropped;
  const std::vector<ImportedFile> files = GroupByFile(traces);
  const auto is_cut = [](const ImportedFile& file) {
    return file.traces.front()->ending == format::Ending::kLimit;
  };
  for (const ImportedFile& cut : files) {
    if (!is_cut(cut)) continue;
    const auto whole = std::ranges::find_if(files, [&](const ImportedFile& other) {
      // Its rank may have been in the part that is missing.
      const bool is_named_for_it = cut.Leader().source_file == other.Leader().source_file + ".tmp";
      return !is_cut(other) && (cut.IsOfSameProcess(other) || is_named_for_it) &&
             cut.Overlaps(other);
    });
    if (whole == files.end()) continue;
    dropped.insert(cut.Leader().lineage);
    notes.Add(NoteKind::kCopySkipped,
              fmt::format("{} is only the beginning of {}, which counts once",
                          cut.traces.front()->path, whole->traces.front()->path));
  }
  std::erase_if(traces,
                [&](const Trace& trace) { return dropped.contains(trace.process.lineage); });
}

std::vector<ImportedJob> GroupIntoJobs(const std::vector<ImportedFile>& files) {
  std::vector<ImportedJob> jobs;
  std::map<std::tuple<std::string, Pid, Rank>, std::pair<size_t, size_t>> places;
  for (const ImportedFile& file : files) {
    const Process& leader = file.Leader();
    const auto [place, is_new] = places.try_emplace({leader.host, leader.pid, leader.rank});
    auto& [job, member] = place->second;
    if (is_new || !file.Continues(*jobs[job].members[member].back())) {
      // It joins the latest job that takes it, or else begins one.
      job = jobs.rend() - std::ranges::find_if(jobs.rbegin(), jobs.rend(),
                                               [&](const auto& one) { return one.Accepts(file); });
      job = job == 0 ? jobs.size() : job - 1;
      if (job == jobs.size()) jobs.emplace_back();
      member = jobs[job].members.size();
      jobs[job].members.emplace_back();
    }
    jobs[job].members[member].push_back(&file);
    jobs[job].end = std::max(jobs[job].end, file.end);
    jobs[job].world_size = std::max(jobs[job].world_size, leader.world_size);
    for (const Trace* trace : file.traces) {
      if (trace->process.rank_source < RankSource::kOrder)
        jobs[job].ranks.insert(trace->process.rank);
    }
  }
  return jobs;
}

void NumberByFileNames(ImportedJob& job, Notes& notes) {
  std::ranges::stable_sort(job.members, [](const Windows& a, const Windows& b) {
    return strverscmp(a[0]->Leader().source_file.c_str(), b[0]->Leader().source_file.c_str()) < 0;
  });
  uint32_t count = 0;
  for (const Windows& windows : job.members) {
    const uint32_t first = count;
    for (const ImportedFile* file : windows) {
      for (Trace* trace : file->traces) {
        Process& process = trace->process;
        if (process.rank_source != RankSource::kOrder) continue;
        process.rank = Rank{first + Raw(process.rank)};
        count = std::max(count, Raw(process.rank) + 1);
      }
    }
  }
  if (count < 2) return;
  notes.Add(NoteKind::kRanksInferred,
            "the recording states no ranks, so they are numbered by file name, GPU and pid; "
            "`gpuprof info` lists them");
}

void Resolve(ImportedJob& job, Notes& notes) {
  if (job.ranks.empty()) NumberByFileNames(job, notes);
  const auto rank_of = [](const Windows& windows) { return windows[0]->Leader().rank; };
  const std::string lineage = std::ranges::min(job.members, {}, rank_of)[0]->Leader().lineage;
  for (const Windows& windows : job.members) {
    for (const ImportedFile* file : windows) {
      for (Trace* trace : file->traces) {
        Process& process = trace->process;
        if (process.rank_source == RankSource::kHelper) process.rank = file->Leader().rank;
        process.run = lineage.substr(0, 8);
        process.run_is_shared = true;
        process.lineage = lineage;
        process.has_captures = windows.size() > 1;  // The time between windows is not idle.
        // Files that do not name their host may be from any, so each has a clock of its own.
        if (process.host.empty()) process.boot_id = fmt::format("rank {}", rank_of(windows));
      }
    }
  }
}

}  // namespace

std::optional<Rank> RankInName(std::string_view file_name) {
  std::string name(file_name);
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  // PyTorch's "worker" is often followed by the name of a host, so "rank" comes first.
  for (const std::string_view word : {"rank", "worker"}) {
    for (size_t at = name.find(word); at != name.npos; at = name.find(word, at + 1)) {
      size_t digits = at + word.size();
      if (word == "rank" && std::string_view("-_.= ").find(name[digits]) != name.npos) ++digits;
      const bool is_local =
          name.substr(0, at).ends_with("local_") || name.substr(0, at).ends_with("local");
      constexpr uint32_t kMostRanks = 1 << 20;  // A larger number is a time or a pid.
      uint32_t rank = kMostRanks;
      std::from_chars(name.data() + digits, name.data() + name.size(), rank);
      if (rank < kMostRanks && !is_local) return Rank{rank};
    }
  }
  return std::nullopt;
}

void ResolveImports(std::vector<Trace>& traces, Notes& notes) {
  RestoreLostBases(traces);
  DropBeginnings(traces, notes);
  const std::vector<ImportedFile> files = GroupByFile(traces);
  for (ImportedJob& job : GroupIntoJobs(files)) Resolve(job, notes);
  for (Trace& trace : traces) {
    Process& process = trace.process;
    if (!process.IsFromOurExport()) continue;
    // Its times were aligned when it was written.
    process.lineage = process.boot_id = "export of " + process.run;
    process.run_is_shared = true;
  }
}

}  // namespace gpuprof::foreign
