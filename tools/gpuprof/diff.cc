#include "viewer-export/reports/diff/diff.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "collector/setting_values.h"
#include "tools/gpuprof/diff_gate.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/output_folder.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/selection.h"
#include "tools/gpuprof/table_options.h"
#include "tools/gpuprof/tables.h"
#include "viewer-export/base/error.h"
#include "viewer-export/export/diff_page/diff_page.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/stacks/folded.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/job/job_steps.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDefaultRows = 20;
// These follow the DiffKinds, as in DiffReportNames.
constexpr size_t kTotalsTable = kDiffKinds, kLatencyTable = kDiffKinds + 1;

enum class DiffUnit : uint8_t { kStep, kRequest, kRun };

struct DiffOptions {
  TableFormat format = TableFormat::kTable;
  bool is_page = false;
  std::vector<size_t> tables;
  DiffKindSet kinds;  // Those that are read.
  bool names_kinds = false, names_tables = false;
  std::optional<DiffUnit> unit;  // Empty unless the user has chosen.
  size_t limit = SIZE_MAX;
  GateLimits gate;
};

DiffOptions OptionsOf(const Arguments& arguments) {
  if (arguments.paths.size() > 2) {
    throw UsageError(
        fmt::format("diff compares two folders or files, but got {}; for a run of "
                    "several files, give their folder",
                    arguments.paths.size()));
  }
  DiffOptions options{.names_tables = !arguments.reports.empty()};
  const size_t format = Choose("format", arguments.table_format, {"table", "csv", "json", "html"});
  options.is_page = format > Raw(TableFormat::kJson);
  if (!options.is_page) options.format = TableFormat(format);
  for (const std::string& name : arguments.reports) {
    const size_t table = Choose("report", name, DiffReportNames());
    if (std::ranges::count(options.tables, table) == 0) options.tables.push_back(table);
    if (table < kDiffKinds) options.kinds.insert(static_cast<DiffKind>(table));
  }
  if (options.format == TableFormat::kCsv && options.tables.size() != 1) {
    throw UsageError("CSV holds one table; choose it with --report: " + Listed(DiffReportNames()));
  }
  options.names_kinds = !options.kinds.empty();
  if (options.kinds.empty()) {
    for (size_t i = 0; i < kDiffKinds; ++i) options.kinds.insert(static_cast<DiffKind>(i));
  }
  if (options.tables.empty()) {
    options.tables = {kLatencyTable, kTotalsTable};
    options.tables.insert(options.tables.end(), options.kinds.begin(), options.kinds.end());
  }
  options.limit = LimitOf(arguments, options.format == TableFormat::kTable ? kDefaultRows : 0);
  if (arguments.steps || arguments.step) options.unit = DiffUnit::kStep;
  for (const std::string& unit : arguments.by) {
    options.unit = DiffUnit(Choose("--by value", unit, {"step", "request", "run"}));
  }
  options.gate = ParseGateLimits(arguments.fail_above);
  return options;
}

// One of the two runs.
struct Side {
  // Without `run`, it is the one before `later` if that is given and has one, or else the newest.
  Side(std::string_view its_letter, const Arguments& arguments, Passes passes,
       const std::string& path, const std::optional<std::string>& run, const Side* later)
      : letter(its_letter),
        job(Selection(ArgumentsFor(arguments, path, run), [&](std::vector<Run>& runs, const Team&) {
              KeepDefault(runs, later);
            }).PrepareNewest(passes)) {}

  static Arguments ArgumentsFor(Arguments arguments, const std::string& path,
                                const std::optional<std::string>& run) {
    arguments.paths = {path};
    arguments.run = run;
    return arguments;
  }

  void KeepDefault(std::vector<Run>& runs, const Side* later) const {
    if (runs.size() == 1) return;
    auto chosen = runs.end() - 1;
    if (later != nullptr) {
      chosen = std::ranges::find(runs, later->Chosen().id, &Run::id);
      if (chosen == runs.begin()) {
        throw Error(fmt::format("there is no run before {}; choose A with --run-a", chosen->id));
      }
      --chosen;
    }
    Say(fmt::format("{} is {}, {} of {} runs; `gpuprof info` lists them, and --run-{} picks one",
                    letter, chosen->id, later != nullptr ? "the one before B" : "the newest",
                    runs.size(), Normalize(letter)));
    Run run = std::move(*chosen);
    runs.clear();
    runs.push_back(std::move(run));
  }

  const StepSeries& Series() const { return job.steps->Series(); }

  // Those that --steps names, or else the steady ones, as far as they lie in the window.
  void KeepWholeSteps(const Arguments& arguments) {
    StepInterval chosen{};
    try {
      chosen = ChosenSteps(
          Series(), arguments.steps ? StepsOf(*arguments.steps) : StepChoice{.steady = true});
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", letter, error.what()));
    }
    const Window window = job.reading.window;
    const std::vector<JobStep>& all = Series().steps;
    while (arguments.from && chosen.first < chosen.end &&
           Raw(all[chosen.first].start) < Raw(window.from))
      ++chosen.first;
    while (arguments.to && chosen.first < chosen.end &&
           Raw(all[chosen.end - 1].end) > Raw(window.to))
      --chosen.end;
    if (chosen.first == chosen.end) {
      throw Error(fmt::format("{}: no whole step lies between --from and --to", letter));
    }
    steps = chosen;
    NarrowToSteps(job, job.share, chosen, Team::Alone());
  }

  void ReadLatenciesOf(Name range) {
    const ProgressBar bar(fmt::format("reading the requests of {}", letter), Chosen().traces);
    latencies.emplace(range, ReadLatencies(job, range));
  }

  void RequireRange(Name range) const {
    if (latencies.at(range).Count() != 0) return;
    throw Error(fmt::format("{} has no whole range named '{}'; `--report nvtx` lists its ranges",
                            letter, range.View()));
  }

  // Start-up and shutdown take as long for few requests as for many, and are left out.
  void KeepRequests(Name range) {
    RequireRange(range);
    requests = &latencies.at(range);
    const auto narrow = [&](Window& window) {
      window = {window.Clamp(RunTime{Raw(requests->first_start)}),
                window.Clamp(RunTime{Raw(requests->last_end)} + 1), /*by_launch=*/true};
    };
    narrow(job.reading.window);
    for (auto& [rank, window] : job.reading.rank_windows) narrow(window);
  }

  void Read(const DiffKindSet& kinds, bool is_service) {
    const ProgressBar bar(fmt::format("reading {}", letter), Chosen().traces);
    profile = ReadDiffProfile(job, kinds, notes,
                              requests != nullptr ? DiffSubject::kMeanRequest
                              : is_service        ? DiffSubject::kService
                                                  : DiffSubject::kJob);
    if (requests != nullptr) {
      profile.steps = Measure::OfDurations(requests->Count(), requests->stats.Total(),
                                           requests->sum_of_squares);
    }
    if (!steps) return;
    const auto [first, end] = *steps;
    uint64_t sum = 0;
    Uint128 sum_of_squares = 0;
    for (uint64_t step = first; step < end; ++step) {
      const uint64_t duration = Series().steps[step].Duration();
      sum += duration;
      sum_of_squares += Uint128{duration} * duration;
    }
    profile.steps = Measure::OfDurations(end - first, sum, sum_of_squares);
  }

  const Run& Chosen() const { return job.run; }

  std::set<Rank> Ranks() const { return RanksOf(Chosen().traces); }

  bool EndedByTimer() const {
    return std::ranges::count(Chosen().traces, format::Ending::kTimer, &Trace::ending) != 0;
  }

  std::string Heading() const {
    std::string text = DescribeRun(Chosen(), Chosen().traces);
    if (steps) text += fmt::format("; the mean of steps {}-{}", steps->first, steps->end - 1);
    if (requests != nullptr) text += fmt::format("; the mean of {} requests", requests->Count());
    return text;
  }

  std::string_view letter;
  Job job;
  std::optional<StepInterval> steps;  // If the runs are compared by step.
  std::map<Name, Latencies> latencies;
  const Latencies* requests = nullptr;  // If they are compared by request.
  Notes notes;
  DiffProfile profile;
  Notes stack_notes;  // Of a second pass, which repeats those of the first.
};

// More of a pattern may be the very regression that the user looks for, so only ranges decide.
bool DifferInSteps(const Side& a, const Side& b) {
  const StepSeries &of_a = a.Series(), &of_b = b.Series();
  if (of_a.steps.empty() || of_b.steps.empty() || of_a.marker != of_b.marker ||
      of_a.steps.size() == of_b.steps.size()) {
    return false;
  }
  Say(fmt::format(
      "A has {} and B has {}{}", of_a.Describe(), of_b.steps.size(),
      of_a.marker.Empty()
          ? "; --by step compares the mean step"
          : ", so times are those of the mean steady step; --by run compares the sums"));
  return !of_a.marker.Empty();
}

bool DifferInRequests(const Side& a, const Side& b, Name range) {
  const uint64_t of_a = a.latencies.at(range).Count(), of_b = b.latencies.at(range).Count();
  if (of_a == of_b || of_a == 0 || of_b == 0) return false;
  Say(
      fmt::format("A has {} requests (range '{}') and B has {}, so times are per request; --by "
                  "run compares the sums",
                  of_a, range.View(), of_b));
  return true;
}

// The range that marks a request, or none if the runs are not of a service.
Name RequestRange(Side& a, const Arguments& arguments, const DiffOptions& options) {
  if (arguments.range) return Name(*arguments.range);
  if (options.unit == DiffUnit::kStep) return {};
  const ProgressBar bar("finding requests", a.Chosen().traces);
  const Name found = FindRequestRange(a.job);
  if (!found.Empty() || options.unit != DiffUnit::kRequest) return found;
  throw Error("found no range that marks a request; name it with --range");
}

void ChooseUnit(Side& a, Side& b, Name request, const Arguments& arguments,
                std::optional<DiffUnit> unit) {
  // A misspelt --range would otherwise go unnoticed.
  if (arguments.range) {
    for (const Side* side : {&a, &b}) side->RequireRange(request);
  }
  if (!unit && !request.Empty() && DifferInRequests(a, b, request)) unit = DiffUnit::kRequest;
  const bool has_window = arguments.from || arguments.to;
  if (!unit && request.Empty() && !has_window && DifferInSteps(a, b)) unit = DiffUnit::kStep;
  for (Side* side : {&a, &b}) {
    if (unit == DiffUnit::kStep) side->KeepWholeSteps(arguments);
    if (unit == DiffUnit::kRequest) side->KeepRequests(request);
  }
}

// The usual ones, and those that are gated, of each range that both runs have.
std::vector<PercentileChange> ComparePercentiles(const Side& a, const Side& b,
                                                 const GateLimits& gate) {
  std::vector<PercentileChange> changes;
  for (const auto& [range, before] : a.latencies) {
    const Latencies& after = b.latencies.at(range);
    if (before.Count() == 0 || after.Count() == 0) continue;
    std::set<double> chosen{50, 90, 99};
    for (const PercentileLimit& limit : gate.percentiles) {
      if (limit.range == range) chosen.insert(limit.percentile);
    }
    const std::vector percentiles(chosen.begin(), chosen.end());
    std::ranges::move(ComparePercentiles(before, after, percentiles), std::back_inserter(changes));
  }
  return changes;
}

void WriteStacks(const fs::path& folder, Side& a, Side& b) {
  CreateOutputFolder(folder);
  for (const Side* side : {&a, &b}) LimitReadersToThoseOf(side->job.share, folder);
  const ProgressBar bar("writing stacks", BytesOf(a.Chosen().traces) + BytesOf(b.Chosen().traces));
  InputGuard inputs(a.Chosen().traces);
  inputs.Add(b.Chosen().traces);
  WriteStackDiff({a.job, a.stack_notes}, {b.job, b.stack_notes},
                 *inputs.Create(folder / "diff_stacks.txt"),
                 *inputs.Create(folder / "diff_gpu_stacks.txt"));
  Say("wrote diff_stacks.txt, diff_gpu_stacks.txt to " + folder.native());
}

void AddLosses(const Side& side, std::string_view false_impression,
               std::vector<std::string>& warnings) {
  std::vector<std::string> lines = side.notes.Lines();
  for (const std::string& line : side.stack_notes.Lines()) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  for (const std::string& line : lines)
    warnings.push_back(fmt::format("{}: {}", side.letter, line));
  if (side.profile.is_incomplete) {
    warnings.push_back(
        fmt::format("{} is incomplete, so what looks like {} may be missing events; "
                    "such verdicts end in ?",
                    side.letter, false_impression));
  }
}

void AddDifferences(const Side& a, const Side& b, bool has_end_time,
                    std::vector<std::string>& warnings) {
  const size_t processes_a = a.Chosen().traces.size(), processes_b = b.Chosen().traces.size();
  if (a.Ranks() != b.Ranks()) {
    warnings.push_back(
        fmt::format("A has {} but B has {}, and times are sums over ranks; --rank "
                    "compares the same ones",
                    DescribeRanks(a.Ranks()), DescribeRanks(b.Ranks())));
  } else if (processes_a != processes_b) {
    warnings.push_back(
        fmt::format("the number of processes is {} in A but {} in B, and times are sums "
                    "over them",
                    processes_a, processes_b));
  }
  for (size_t kind = 0; kind < kDiffKinds; ++kind) {
    const bool a_lacks = a.profile.rows[kind].empty();
    if (a_lacks == b.profile.rows[kind].empty() || kDiffReports[kind].is_waiting) continue;
    warnings.push_back(fmt::format("only {} has {}; check that both runs recorded the same sources",
                                   a_lacks ? "B" : "A", kDiffReports[kind].subject));
  }
  if (!a.profile.steps && (has_end_time || a.EndedByTimer() || b.EndedByTimer())) {
    warnings.push_back(
        "in a fixed time (--to or GPROF_DURATION) a slower program does less rather than "
        "take longer, which totals and --fail-above miss; compare the counts and means");
  }
}

std::vector<Table> TablesOf(const Diff& diff, std::span<const PercentileChange> percentiles,
                            const DiffOptions& options) {
  std::vector<Table> tables;
  for (const size_t table : options.tables) {
    if (table == kLatencyTable && percentiles.empty() && !options.names_tables) continue;
    tables.push_back(table == kTotalsTable ? diff.Totals()
                     : table == kLatencyTable
                         ? diff.Percentiles(percentiles)
                         : diff.Rows(static_cast<DiffKind>(table), options.limit));
  }
  return tables;
}

void WriteTables(std::span<const Table> tables, const Side& a, const Side& b,
                 const DiffOptions& options) {
  const auto output = StandardOutput();
  if (tables.size() == 1) {
    WriteOne(tables[0], options.format, *output);
  } else if (options.format == TableFormat::kJson) {
    WriteJson(tables, *output);
  } else {
    *output << "A (before): " << TerminalText(a.Heading()) << '\n'
            << "B (after):  " << TerminalText(b.Heading()) << "\n\n";
    WriteText(tables, TerminalWidth(), *output, /*are_all=*/false);
  }
  output->Finish();
}

bool IsPageName(const fs::path& path) { return path.extension() == ".html"; }

// To the folder of -o, or else to stdout unless that is a terminal.
void WritePage(const DiffPage& page, const fs::path& given, const Side& a, const Side& b) {
  if (given.empty() && isatty(STDOUT_FILENO) == 0) return WriteDiffPage(page, *StandardOutput());
  const fs::path path = IsPageName(given) ? given : given / "diff.html";
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  CreateOutputFolder(folder);
  for (const Side* side : {&a, &b}) LimitReadersToThoseOf(side->job.share, folder);
  WriteDiffPage(page, *FileOutput(path));
  Say("wrote " + path.native());
}

}  // namespace

std::vector<std::string_view> DiffReportNames() {
  std::vector<std::string_view> names = NamesOf(kDiffReports);
  names.insert(names.end(), {kDiffTotals, kDiffLatency});
  return names;
}

int RunDiff(const Arguments& arguments) {
  DiffOptions options = OptionsOf(arguments);
  const std::string &path_a = arguments.paths.front(), &path_b = arguments.paths.back();
  std::error_code error;
  const bool share_folder = fs::equivalent(path_a, path_b, error);
  const bool may_be_by_step =
      options.unit ? options.unit == DiffUnit::kStep : !arguments.from && !arguments.to;
  const Passes passes = PassesForDiff(options.kinds) | Passes{.steps = may_be_by_step};
  Side b("B", arguments, passes, path_b, arguments.run_b, nullptr);
  Side a("A", arguments, passes, path_a, arguments.run_a, share_folder ? &b : nullptr);
  if (share_folder && a.Chosen().id == b.Chosen().id) {
    if (arguments.paths.size() == 1) {
      throw Error(
          fmt::format("A and B are both run {} of {}; give a second folder, or choose two "
                      "runs with --run-a and --run-b",
                      a.Chosen().id, path_a));
    }
    Warn("A and B are the same run");
  }
  const Name request = RequestRange(a, arguments, options);
  std::set<Name> ranges = options.gate.NameRanges(request);
  if (!request.Empty()) ranges.insert(request);
  for (const Name range : ranges) {
    for (Side* side : {&a, &b}) side->ReadLatenciesOf(range);
  }
  ChooseUnit(a, b, request, arguments, options.unit);
  for (Side* side : {&a, &b}) side->Read(options.kinds, /*is_service=*/!request.Empty());
  if (!arguments.output.empty() && !(options.is_page && IsPageName(arguments.output))) {
    WriteStacks(arguments.output, a, b);
  }

  std::vector<std::string> warnings;
  AddLosses(a, "a regression", warnings);
  AddLosses(b, "an improvement", warnings);
  AddDifferences(a, b, arguments.to.has_value(), warnings);
  for (const std::string& warning : warnings) Warn(warning);
  const Diff diff(a.profile, b.profile);
  const std::vector<PercentileChange> percentiles = ComparePercentiles(a, b, options.gate);
  const std::vector<Table> tables = TablesOf(diff, percentiles, options);
  if (!options.is_page) WriteTables(tables, a, b, options);
  const GateResult gate =
      ApplyGate(options.gate, {diff, b.profile, options.names_kinds, percentiles, a.latencies,
                               b.latencies, ShellWord(path_b)});
  if (options.is_page) {
    DiffPage page{a.Heading(), b.Heading(), gate.Title(), gate.lines, warnings, {}, tables};
    for (const auto& [range, before] : a.latencies) {
      page.charts.push_back({&before, &b.latencies.at(range)});
    }
    WritePage(page, arguments.output, a, b);
  }
  for (const std::string& line : gate.lines) Say(line);
  return gate.status;
}

}  // namespace gpuprof
