#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <optional>
#include <tuple>

#include "tools/gpuprof/earlier_exports.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/output_folder.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/selection.h"
#include "tools/gpuprof/table_options.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/parallel.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/export/exporter.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

std::vector<const FormatSpec*> FormatsOf(const Arguments& arguments) {
  std::vector<bool> chosen(AllFormats().size());
  for (const std::string& name : arguments.formats) {
    chosen[Choose("format", name, NamesOf(AllFormats()))] = true;
  }
  std::vector<const FormatSpec*> formats;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const FormatSpec* format = AllFormats()[i];
    if (arguments.formats.empty() ? format->is_default : chosen[i]) formats.push_back(format);
  }
  if (arguments.gzip && std::ranges::none_of(formats, &FormatSpec::IsTimeline)) {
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
  std::vector<std::string> files;
  uint64_t largest_json_bytes = 0;  // Before compression.
  std::string largest_json;

  void Merge(const Written& other) {
    notes.Merge(other.notes);
    sets += other.sets;
    if (first_files.empty()) first_files = other.first_files;
    files.insert(files.end(), other.files.begin(), other.files.end());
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
  const bool has_perfetto =
      std::ranges::count(formats, FormatSpec::Kind::kCompactTimeline, &FormatSpec::kind) != 0;
  Warn(fmt::format(
      "{} holds {} of JSON, which viewers open slowly or not at all; {}, or write less with "
      "--rank or --from and --to",
      written.largest_json, ReadableBytes(written.largest_json_bytes),
      has_perfetto ? "open the .pftrace file" : "use --format perfetto"));
}

}  // namespace

int RunConvert(const Arguments& arguments) {
  const std::vector<const FormatSpec*> formats = FormatsOf(arguments);
  const SummaryOptions summary = SummaryOptionsOf(arguments, kDefaultTableRows);
  const Job job =
      Selection(arguments, Selection::KeepNewestRun).PrepareNewest(PassesFor(formats, summary));
  const fs::path folder = MakeOutputFolder(arguments);
  LimitReadersToThoseOf(job.share, folder);
  Team& team = *arguments.team;
  const InputGuard inputs(job.run.traces);
  const std::vector<Traces> sets =
      arguments.merge && team.Leads() ? std::vector{job.share} : SplitByRank(job.share);

  std::mutex mutex;
  Written all;
  std::optional<ProgressBar> bar(std::in_place, "converting", job.share);
  ParallelFor(sets.size(), [&](size_t i) {
    ExportRequest request{.job = job, .traces = sets[i], .summary = summary};
    Written written{.sets = 1};
    if (!arguments.merge) request.rank = sets[i][0].process.rank;
    if (request.rank && job.matched) {
      request.summary.tables.selection += fmt::format(" --rank {}", *request.rank);
    }
    const std::string prefix = request.rank ? fmt::format("rank{}_", *request.rank) : "all_";
    request.open = [&](const FormatSpec& format, std::string_view suffix) {
      const bool compresses = arguments.gzip && format.IsTimeline();
      const std::string name = prefix + std::string(suffix) + (compresses ? ".gz" : "");
      if (sets[i].data() == job.run.traces.data()) written.first_files.push_back(name);
      written.files.push_back(name);
      std::unique_ptr<Output> output = inputs.Create(folder / name);
      if (compresses) output = GzipOutput(std::move(output));
      if (format.kind != FormatSpec::Kind::kJsonTimeline) return output;
      written.largest_json = name;
      return CountedOutput(std::move(output), written.largest_json_bytes);
    };
    Export(request, formats, written.notes);
    const std::lock_guard lock(mutex);
    all.Merge(written);
  });
  bar.reset();
  team.Reduce(all);
  if (!team.Leads()) return 0;

  all.notes.Merge(job.notes);
  Warn(all.notes);
  WarnOfLargeJson(all, formats);
  ReplaceEarlierExports(folder, job.run, all.files, inputs);
  const size_t others = all.sets - 1;
  Say(fmt::format("wrote {}{} to {}", Listed({all.first_files.begin(), all.first_files.end()}),
                  others == 0 ? ""
                              : fmt::format(", and the same for {} more {},", others,
                                            others == 1 ? "rank" : "ranks"),
                  folder.native()));
  return 0;
}

}  // namespace gpuprof
