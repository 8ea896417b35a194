#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <optional>
#include <tuple>

#include "tools/gpuprof/input.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/output_folder.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/table_options.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;
using Traces = std::span<const TraceFile>;

std::vector<const FormatSpec*> FormatsOf(const Arguments& arguments) {
  std::vector<bool> chosen(AllFormats().size());
  for (const std::string& name : arguments.formats) {
    chosen[Choose("format", name, NamesOf(AllFormats()))] = true;
  }
  std::vector<const FormatSpec*> formats;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const FormatSpec& format = AllFormats()[i];
    if (arguments.formats.empty() ? format.is_default : chosen[i]) formats.push_back(&format);
  }
  const auto is_timeline = [](const FormatSpec* format) {
    return format->name == "chrome" || format->name == "perfetto";
  };
  if (arguments.gzip && std::ranges::none_of(formats, is_timeline)) {
    throw UsageError("--gzip compresses only timelines; add chrome or perfetto to --format");
  }
  return formats;
}

fs::path MakeOutputFolder(const Arguments& arguments) {
  std::error_code error;
  fs::path folder = arguments.output;
  if (folder.empty())
    folder = fs::is_directory(arguments.paths[0], error) ? arguments.paths[0] : ".";
  CreateOutputFolder(folder);
  return folder;
}

struct Written {
  Notes notes;
  size_t sets = 0;
  std::vector<std::string> first_files;  // Of the run's first set.
  uint64_t largest_json_bytes = 0;       // Before compression.
  std::string largest_json;

  void Merge(const Written& other) {
    notes.Merge(other.notes);
    sets += other.sets;
    if (first_files.empty()) first_files = other.first_files;
    if (std::tie(other.largest_json_bytes, largest_json) >
        std::tie(largest_json_bytes, other.largest_json)) {
      largest_json_bytes = other.largest_json_bytes;
      largest_json = other.largest_json;
    }
  }
};

void WarnOfLargeJson(const Written& written, const std::vector<const FormatSpec*>& formats) {
  constexpr uint64_t kMaxComfortableBytes = 200'000'000;
  if (written.largest_json_bytes <= kMaxComfortableBytes) return;
  const bool has_perfetto = std::ranges::count(formats, "perfetto", &FormatSpec::name) != 0;
  Notes notes;
  notes.Add(fmt::format(
      "{} holds {} of JSON, which viewers open slowly or not at all; {}, or write less with "
      "--rank or --from and --to",
      written.largest_json, ReadableBytes(written.largest_json_bytes),
      has_perfetto ? "open the .pftrace file" : "use --format perfetto"));
  Warn(notes);
}

}  // namespace

int RunConvert(const Arguments& arguments) {
  const std::vector<const FormatSpec*> formats = FormatsOf(arguments);
  const SummaryOptions summary = SummaryOptionsOf(arguments, kDefaultTableRows);
  const auto writes = [&](std::string_view name) {
    return std::ranges::count(formats, name, &FormatSpec::name) != 0;
  };
  const bool compares_ranks = summary.ComparesRanks() && (writes("summary") || writes("html"));
  const bool compares_gpus = writes("html") || (writes("summary") && summary.ComparesGpus());
  Input input(arguments, Input::Default::kNewestRun,
              compares_ranks ? Input::Across::kClocksAndCalls : Input::Across::kClocks,
              compares_gpus ? Input::Gpus::kCompared : Input::Gpus::kUnneeded);
  const fs::path folder = MakeOutputFolder(arguments);
  const Run& run = input.runs.back();
  Team& team = *arguments.team;
  std::vector<Traces> sets;
  if (!arguments.merge) sets = SplitByRank(OwnShare(run.traces, team));
  if (arguments.merge && team.Leads()) sets = {run.traces};

  std::mutex mutex;
  Written all;
  uint64_t bytes = 0;
  for (const Traces set : sets) bytes += BytesOf(set);
  std::optional<ProgressBar> bar(std::in_place, "converting", bytes);
  ParallelFor(sets.size(), [&](size_t i) {
    ExportJob job{.run = run, .traces = sets[i], .summary = summary, .run_notes = input.notes};
    job.window = input.reading.window;
    Written written{.sets = 1};
    if (!arguments.merge) job.rank = sets[i][0].process.rank;
    const std::string prefix = job.rank ? fmt::format("rank{}_", *job.rank) : "all_";
    job.open = [&](std::string_view suffix) {
      const bool is_json = suffix == "trace.json";
      const bool compresses = arguments.gzip && (is_json || suffix == "trace.pftrace");
      const std::string name = prefix + std::string(suffix) + (compresses ? ".gz" : "");
      if (sets[i].data() == run.traces.data()) written.first_files.push_back(name);
      std::unique_ptr<Output> output = FileOutput(folder / name);
      if (compresses) output = GzipOutput(std::move(output));
      if (!is_json) return output;
      written.largest_json = name;
      return CountedOutput(std::move(output), written.largest_json_bytes);
    };
    Export(job, formats, input.reading, written.notes);
    const std::lock_guard lock(mutex);
    all.Merge(written);
  });
  bar.reset();
  team.Reduce(all);
  if (!team.Leads()) return 0;

  all.notes.Merge(input.notes);
  Warn(all.notes);
  WarnOfLargeJson(all, formats);
  const size_t others = all.sets - 1;
  Say(fmt::format("wrote {}{} to {}", Listed({all.first_files.begin(), all.first_files.end()}),
                  others == 0 ? ""
                              : fmt::format(", and the same for {} more {},", others,
                                            others == 1 ? "rank" : "ranks"),
                  folder.native()));
  return 0;
}

}  // namespace gpuprof
