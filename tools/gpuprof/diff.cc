#include "viewer-export/reports/diff/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>

#include "collector/setting_values.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/output_folder.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/selection.h"
#include "tools/gpuprof/table_options.h"
#include "tools/gpuprof/tables.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/stacks/folded.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/job/job_steps.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

constexpr int kGateFailed = 3;
constexpr size_t kDefaultRows = 20;
constexpr size_t kLongestName = 100;  // In a message.

struct DiffOptions {
  TableFormat format;
  std::vector<size_t> tables;  // A DiffKind each, or kDiffKinds for the totals.
  DiffKindSet kinds;           // Those that are read.
  bool names_kinds = false;
  std::optional<bool> by_step;  // Empty unless the user has chosen.
  size_t limit = SIZE_MAX;
  std::optional<double> percent;
};

double PercentOf(const std::string& value) {
  std::string_view text = Trim(value);
  if (text.ends_with('%')) text.remove_suffix(1);
  double percent = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), percent);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(percent) ||
      percent < 0) {
    RejectValue("--fail-above", value, "a percentage, such as 5% or 0.5%");
  }
  return percent;
}

DiffOptions OptionsOf(const Arguments& arguments) {
  if (arguments.paths.size() > 2) {
    throw UsageError(
        fmt::format("diff compares two folders or files, but got {}; for a run of "
                    "several files, give their folder",
                    arguments.paths.size()));
  }
  DiffOptions options{.format = FormatOf(arguments)};
  for (const std::string& name : arguments.reports) {
    const size_t table = Choose("report", name, DiffReportNames());
    if (std::ranges::count(options.tables, table) == 0) options.tables.push_back(table);
    if (table != kDiffKinds) options.kinds.insert(static_cast<DiffKind>(table));
  }
  if (options.format == TableFormat::kCsv && options.tables.size() != 1) {
    throw UsageError("CSV holds one table; choose it with --report: " + Listed(DiffReportNames()));
  }
  options.names_kinds = !options.kinds.empty();
  if (options.kinds.empty()) {
    for (size_t i = 0; i < kDiffKinds; ++i) options.kinds.insert(static_cast<DiffKind>(i));
  }
  if (options.tables.empty()) {
    options.tables = {kDiffKinds};
    options.tables.insert(options.tables.end(), options.kinds.begin(), options.kinds.end());
  }
  options.limit = LimitOf(arguments, options.format == TableFormat::kTable ? kDefaultRows : 0);
  if (arguments.steps || arguments.step) options.by_step = true;
  for (const std::string& unit : arguments.by) {
    options.by_step = Choose("--by value", unit, {"step", "run"}) == 0;
  }
  if (!options.by_step && (arguments.from || arguments.to)) options.by_step = false;
  if (arguments.fail_above) options.percent = PercentOf(*arguments.fail_above);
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

  void Read(const DiffKindSet& kinds) {
    const ProgressBar bar(fmt::format("reading {}", letter), Chosen().traces);
    profile = ReadDiffProfile(job, kinds, notes);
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

  std::string_view letter;
  Job job;
  std::optional<StepInterval> steps;  // If the runs are compared by step.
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

void WarnOfLosses(const Side& side, std::string_view false_impression) {
  std::vector<std::string> lines = side.notes.Lines();
  for (const std::string& line : side.stack_notes.Lines()) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  for (const std::string& line : lines) Warn(fmt::format("{}: {}", side.letter, line));
  if (side.profile.is_incomplete) {
    Warn(
        fmt::format("{} is incomplete, so what looks like {} may be missing events; "
                    "such verdicts end in ?",
                    side.letter, false_impression));
  }
}

void WarnOfUnlikeRuns(const Side& a, const Side& b, bool has_end_time) {
  const size_t processes_a = a.Chosen().traces.size(), processes_b = b.Chosen().traces.size();
  if (a.Ranks() != b.Ranks()) {
    Warn(
        fmt::format("A has {} but B has {}, and times are sums over ranks; --rank "
                    "compares the same ones",
                    DescribeRanks(a.Ranks()), DescribeRanks(b.Ranks())));
  } else if (processes_a != processes_b) {
    Warn(
        fmt::format("the number of processes is {} in A but {} in B, and times are sums "
                    "over them",
                    processes_a, processes_b));
  }
  for (size_t kind = 0; kind < kDiffKinds; ++kind) {
    const bool a_lacks = a.profile.rows[kind].empty();
    if (a_lacks == b.profile.rows[kind].empty() || kDiffReports[kind].is_waiting) continue;
    Warn(fmt::format("only {} has {}; check that both runs recorded the same sources",
                     a_lacks ? "B" : "A", kDiffReports[kind].subject));
  }
  if (!a.steps && (has_end_time || a.EndedByTimer() || b.EndedByTimer())) {
    Warn(
        "in a fixed time (--to or GPROF_DURATION) a slower program does less rather than "
        "take longer, which totals and --fail-above miss; compare the counts and means");
  }
}

void WriteTables(const Diff& diff, const Side& a, const Side& b, const DiffOptions& options) {
  std::vector<Table> tables;
  tables.reserve(options.tables.size());
  for (const size_t table : options.tables) {
    tables.push_back(table == kDiffKinds ? diff.Totals()
                                         : diff.Rows(static_cast<DiffKind>(table), options.limit));
  }
  const auto output = StandardOutput();
  if (tables.size() == 1) {
    WriteOne(tables[0], options.format, *output);
  } else if (options.format == TableFormat::kJson) {
    WriteJson(tables, *output);
  } else {
    for (const Side* side : {&a, &b}) {
      const Run& run = side->Chosen();
      *output << (side == &a ? "A (before): " : "B (after):  ")
              << TerminalText(DescribeRun(run, run.traces));
      if (const auto& steps = side->steps) {
        *output << fmt::format("; the mean of steps {}-{}", steps->first, steps->end - 1);
      }
      *output << '\n';
    }
    *output << '\n';
    WriteText(tables, TerminalWidth(), *output, /*are_all=*/false);
  }
  output->Finish();
}

// "grew by 2.00 ms (20.0%), from 10.0 ms to 12.0 ms"
std::string DescribeGrowth(const Change& change) {
  const uint64_t before = change.before.time;
  if (before == 0) return "is new, with " + ReadableTime(change.after.time);
  return fmt::format("grew by {} ({:.1f}%), from {} to {}", ReadableTime(change.Size()),
                     100.0 * change.Size() / before, ReadableTime(before),
                     ReadableTime(change.after.time));
}

void SayCause(const RowChange& row) {
  const auto brief = [](Name name) { return ShortenCode(TerminalText(name.View()), kLongestName); };
  const auto& [domain, name, site] = row.key;
  const bool has_children = row.self.after.time != row.shown.after.time;
  Say(fmt::format("  {}{}{}{} {}", has_children ? "the self time of " : "", brief(name),
                  domain.Empty() ? "" : " in " + brief(domain),
                  site.text.Empty() ? "" : " at " + brief(site.text), DescribeGrowth(row.self)));
}

// Explains the outcome, and returns the exit status.
int ApplyGate(const Diff& diff, const Side& b, double percent, bool judges_waiting) {
  if (std::ranges::all_of(b.profile.rows, [](const auto& rows) { return rows.empty(); })) {
    throw Error(
        "--fail-above has nothing to judge, as B has no rows; check --report, --from, "
        "--to and the sources that were recorded");
  }
  const std::string flag = fmt::format("--fail-above {:g}%", percent);
  bool failed = false;
  for (const auto [kind, outcome] : diff.Gate(percent / 100, judges_waiting)) {
    const Change total = diff.Total(kind);
    const std::string growth =
        fmt::format("{} {}", kDiffReports[kind].subject, DescribeGrowth(total));
    if (outcome == Excess::Outcome::kWithinNoise) {
      Say(fmt::format("{}, which is within the noise of {}; a longer run would tell more", growth,
                      ReadableTime(total.noise)));
    } else if (outcome == Excess::Outcome::kTooSmall) {
      Say(fmt::format("{}, which is too little of the run to fail; --report {} gates it alone",
                      growth, kDiffReports[kind].name));
    } else {
      failed = true;
      Say(fmt::format("{} failed: {}", flag, growth));
      for (const RowChange* row : diff.Causes(kind)) SayCause(*row);
    }
  }
  if (failed) return kGateFailed;
  const Change& elapsed = diff.Elapsed();
  if (!elapsed.IsNoise() && elapsed.GrewByOver(percent / 100, elapsed.before.time)) {
    Warn(
        fmt::format("elapsed time {}; waiting is gated only inside an NVTX range, or with --report "
                    "idle,waits,mpi",
                    DescribeGrowth(elapsed)));
  }
  Say(flag + (b.profile.is_incomplete ? " passed, but B is incomplete and may hide a regression"
                                      : " passed"));
  return 0;
}

}  // namespace

std::vector<std::string_view> DiffReportNames() {
  std::vector<std::string_view> names = NamesOf(kDiffReports);
  names.push_back(kDiffTotals);
  return names;
}

int RunDiff(const Arguments& arguments) {
  const DiffOptions options = OptionsOf(arguments);
  const std::string &path_a = arguments.paths.front(), &path_b = arguments.paths.back();
  std::error_code error;
  const bool share_folder = fs::equivalent(path_a, path_b, error);
  const Passes passes = PassesForDiff(options.kinds) | Passes{.steps = options.by_step != false};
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
  if (options.by_step ? *options.by_step : DifferInSteps(a, b)) {
    for (Side* side : {&a, &b}) side->KeepWholeSteps(arguments);
  }
  a.Read(options.kinds);
  b.Read(options.kinds);
  if (!arguments.output.empty()) WriteStacks(arguments.output, a, b);

  WarnOfLosses(a, "a regression");
  WarnOfLosses(b, "an improvement");
  WarnOfUnlikeRuns(a, b, arguments.to.has_value());
  const Diff diff(a.profile, b.profile);
  WriteTables(diff, a, b, options);
  return options.percent ? ApplyGate(diff, b, *options.percent, options.names_kinds) : 0;
}

}  // namespace gpuprof
