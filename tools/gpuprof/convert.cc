#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "tools/gpuprof/input.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/output_folder.h"
#include "tools/gpuprof/table_options.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/read/parallel.h"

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

  void Merge(const Written& other) {
    notes.Merge(other.notes);
    sets += other.sets;
    if (first_files.empty()) first_files = other.first_files;
  }
};

}  // namespace

int RunConvert(const Arguments& arguments) {
  const std::vector<const FormatSpec*> formats = FormatsOf(arguments);
  const SummaryOptions summary = SummaryOptionsOf(arguments, kDefaultTableRows);
  const bool compares_ranks =
      summary.ComparesRanks() && std::ranges::any_of(formats, [](const FormatSpec* format) {
        return format->name == "summary" || format->name == "html";
      });
  Input input(arguments, Input::Default::kNewestRun,
              compares_ranks ? Input::Across::kClocksAndCalls : Input::Across::kClocks);
  const fs::path folder = MakeOutputFolder(arguments);
  const Run& run = input.runs.back();
  Team& team = *arguments.team;
  std::vector<Traces> sets;
  if (!arguments.merge) sets = SplitByRank(OwnShare(run.traces, team));
  if (arguments.merge && team.Leads()) sets = {run.traces};

  std::mutex mutex;
  Written all;
  ParallelFor(sets.size(), [&](size_t i) {
    ExportJob job{.run = run, .traces = sets[i], .summary = summary, .run_notes = input.notes};
    job.window = input.reading.window;
    Written written{.sets = 1};
    if (!arguments.merge) job.rank = sets[i][0].process.rank;
    const std::string prefix = job.rank ? fmt::format("rank{}_", *job.rank) : "all_";
    job.open = [&](std::string_view suffix) {
      const std::string name = prefix + std::string(suffix);
      if (sets[i].data() == run.traces.data()) written.first_files.push_back(name);
      return FileOutput(folder / name);
    };
    Export(job, formats, input.reading, written.notes);
    const std::lock_guard lock(mutex);
    all.Merge(written);
  });
  team.Reduce(all);
  if (!team.Leads()) return 0;

  all.notes.Merge(input.notes);
  Warn(all.notes);
  const size_t others = all.sets - 1;
  Say(fmt::format("wrote {}{} to {}", Listed({all.first_files.begin(), all.first_files.end()}),
                  others == 0 ? ""
                              : fmt::format(", and the same for {} more {},", others,
                                            others == 1 ? "rank" : "ranks"),
                  folder.native()));
  return 0;
}

}  // namespace gpuprof
