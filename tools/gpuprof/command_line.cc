// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>

#include "collector/settings.h"
#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/library_path.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/table_options.h"
#include "tools/gpuprof/terminal.h"
#include "tools/gpuprof/variable.h"
#include "viewer-export/export/exporter.h"

namespace gpuprof {
namespace {

using Words = std::vector<std::string>;

CLI::Option* SetKind(CLI::Option* option, const std::string& kind) {
  if (kind == "DIR" || kind == "PATH" || kind == "LIBRARY") {
    option->transform([](const std::string& path) { return ExpandHome(path, Variable("HOME")); });
  }
  return option->type_name(kind);
}

// The last one counts, so that a script's defaults can be overridden.
template <typename Text>
void AddValue(CLI::App& command, const std::string& flags, const std::string& kind, Text& target,
              const std::string& help) {
  const auto take = [&](const std::string& value) { target = value; };
  SetKind(command.add_option_function<std::string>(flags, take, help), kind)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

// Takes one word each time it is given, so that it cannot swallow the paths after it.
CLI::Option* AddList(CLI::App& command, const std::string& flag, const std::string& kind,
                     Words& target, const std::string& help) {
  return SetKind(command.add_option(flag, target, help), kind)->allow_extra_args(false);
}

void AddRankAndSymbolOptions(CLI::App& command, Arguments& arguments) {
  AddValue(command, "--rank", "LIST", arguments.ranks, "Read only these ranks: 0,4-7");
  AddList(command, "--symbols", "DIR", arguments.symbols, "Look here for binaries and debug files");
  AddValue(command, "--sysroot", "DIR", arguments.sysroot, "The recording machine's / is here");
}

void AddWindowOptions(CLI::App& command, Arguments& arguments) {
  AddValue(command, "--from", "TIME", arguments.from, "Begin this long after the run began: 2s");
  AddValue(command, "--to", "TIME", arguments.to, "End this long after the run began");
  AddValue(command, "--steps", "STEPS", arguments.steps,
           "Read only these steps, counted from 0: 5-20, or steady");
  AddValue(command, "--step", "NAME", arguments.step,
           "The range that marks a step (default: found)");
  AddValue(command, "--range", "NAME", arguments.range,
           "The range that marks a request (default: found)");
  AddValue(command, "--capture", "N", arguments.capture, "Read only this capture, counted from 0");
  AddList(command, "--comm-kernels", "PATTERN", arguments.comm_kernels,
          "Kernels whose names match count as communication too");
}

void AddStackOptions(CLI::App& command, Arguments& arguments) {
  AddList(command, "--user-code", "PATH", arguments.user_code,
          "Your code is what has its source or binary here");
  command.add_flag("--interpreter-frames", arguments.interpreter_frames,
                   "Keep Python's own native frames in stacks");
  command.add_flag("--inferred-steps", arguments.inferred_steps,
                   "Show where a caller was found without unwind tables");
}

void AddTraceOptions(CLI::App& command, Arguments& arguments) {
  command
      .add_option("paths", arguments.paths,
                  "Traces or their folders: ours, torch.profiler's or Nsight Systems'")
      ->type_name("PATH")
      ->required();
  AddValue(command, "--run", "ID", arguments.run, "Read this run, as `gpuprof info` names it");
  AddRankAndSymbolOptions(command, arguments);
}

void AddReadOptions(CLI::App& command, Arguments& arguments) {
  AddTraceOptions(command, arguments);
  AddWindowOptions(command, arguments);
}

void AddTableOptions(CLI::App& command, Arguments& arguments) {
  AddList(command, "--report", "LIST", arguments.reports, Listed(NamesOf(AllReports())))
      ->delimiter(',');
  AddList(command, "--by", "LIST", arguments.by, "Split rows by " + Listed(DimensionNames()))
      ->delimiter(',');
  AddValue(command, "--stack-depth", "N", arguments.stack_depth,
           "Split rows by the N innermost frames of your code");
  AddValue(command, "--sort", "COLUMN", arguments.sort, "Order rows by this column");
  AddValue(command, "--limit", "N", arguments.limit, "Rows in a table (0 for all)");
  command.add_flag("--histogram", arguments.histogram, "Draw the durations of each row, log-scale");
  command.add_flag("--raw-names", arguments.raw_names,
                   "Keep counters, and PyTorch's seq and op_id, in names");
  command.add_flag("--each", arguments.each, "A row for each event of kernels, ops or nvtx");
  AddStackOptions(command, arguments);
}

void AddTableFormat(CLI::App& command, Arguments& arguments) {
  AddValue(command, "--format", "FORMAT", arguments.table_format, "table (default), csv or json");
}

void DefineRecord(CLI::App& command, Arguments& arguments) {
  for (const SettingSpec& spec : AllSettings()) {
    AddValue(command, (spec.variable == "GPROF_OUTPUT" ? "-o," : "") + spec.Flag(), "VALUE",
             arguments.settings[std::string(spec.variable)], std::string(spec.help));
  }
  command.add_flag("--no-pack", arguments.no_pack, "Do not run `gpuprof pack` on the traces");
  command.add_option("program", "The program and its arguments")->type_name("...");
}

void DefineInfo(CLI::App& command, Arguments& arguments) {
  AddReadOptions(command, arguments);
  AddTableFormat(command, arguments);
  AddList(command, "--report", "NAME", arguments.reports,
          "Only one of the tables: processes, captures");
}

void DefineSummary(CLI::App& command, Arguments& arguments) {
  AddReadOptions(command, arguments);
  AddTableFormat(command, arguments);
  command.add_flag("--all", arguments.all, "Every table, not only those that bear on the verdict");
  AddTableOptions(command, arguments);
}

void DefineConvert(CLI::App& command, Arguments& arguments) {
  AddValue(command, "-o,--output", "DIR", arguments.output, "Default: the folder that is read");
  AddList(command, "--format", "LIST", arguments.formats, Listed(NamesOf(AllFormats())))
      ->delimiter(',');
  command.add_flag("--merge", arguments.merge, "Write one set of files, all_*, for all ranks");
  command.add_flag("--gzip", arguments.gzip, "Compress the timelines: chrome and perfetto");
  AddReadOptions(command, arguments);
  AddTableOptions(command, arguments);
}

void DefineImport(CLI::App& command, Arguments& arguments) {
  command
      .add_option("paths", arguments.paths,
                  "Files of torch.profiler or Nsight Systems, or their folders")
      ->type_name("PATH")
      ->required();
  AddValue(command, "-o,--output", "DIR", arguments.output, "Default: gprof-out");
}

void DefineDiff(CLI::App& command, Arguments& arguments) {
  command.add_option("paths", arguments.paths, "A (before) and B (after), or a folder with both")
      ->type_name("PATH")
      ->required();
  AddList(command, "--fail-above", "LIMIT", arguments.fail_above,
          "Exit with 3 if, beyond noise, a total grew by over 5%, or a range's percentile: "
          "request:p99=10%");
  AddValue(command, "-o,--output", "DIR", arguments.output,
           "Write differential folded stacks here, and the page as diff.html");
  AddList(command, "--report", "LIST", arguments.reports, Listed(DiffReportNames()))
      ->delimiter(',');
  AddValue(command, "--format", "FORMAT", arguments.table_format,
           "table (default), csv, json, or html for a page");
  AddValue(command, "--limit", "N", arguments.limit, "Rows in a table (default 20; 0 for all)");
  AddList(command, "--by", "UNIT", arguments.by,
          "Compare the mean step or request, or the whole run: step, request, run");
  AddValue(command, "--run-a", "ID", arguments.run_a, "The run of A, as `gpuprof info` names it");
  AddValue(command, "--run-b", "ID", arguments.run_b, "The run of B");
  AddRankAndSymbolOptions(command, arguments);
  AddWindowOptions(command, arguments);
  AddStackOptions(command, arguments);
}

void DefineWhatif(CLI::App& command, Arguments& arguments) {
  AddList(command, "--scale", "NAME[@SITE]=FACTOR", arguments.scales,
          "It takes FACTOR times as long; 0 removes it");
  AddList(command, "--no-sync", "SITE", arguments.no_sync,
          "No wait there for the GPU, a barrier or MPI_Send@SITE");
  command.add_flag("--balance", arguments.balance, "Every rank takes the mean of their times");
  AddList(command, "--ideal", "LIST", arguments.ideal,
          "host: it launches with no delay; network: transfers take no time")
      ->delimiter(',');
  command.add_flag("--keep-start-up", arguments.keep_start_up,
                   "Change neither start-up nor shutdown");
  AddValue(command, "--on-rank", "LIST", arguments.on_ranks, "Change only these ranks: 0,4-7");
  AddReadOptions(command, arguments);
  AddTableFormat(command, arguments);
  AddStackOptions(command, arguments);
}

void DefinePrepare(CLI::App& command, Arguments& arguments) {
  AddValue(command, "--python", "PATH", arguments.python, "The program's Python (default python3)");
  AddValue(command, "--cache", "DIR", arguments.cache, "Where to keep it, in place of GPROF_CACHE");
}

void DefineDemo(CLI::App& command, Arguments& arguments) {
  AddValue(command, "-o,--output", "DIR", arguments.output, "Default: gprof-demo");
  AddValue(command, "--python", "PATH", arguments.python, "The Python that runs the job");
}

void DefineDoctor(CLI::App& command, Arguments& arguments) {
  AddValue(command, "-o,--output", "DIR", arguments.output,
           "The folder to check, if not the default");
  AddValue(command, "--python", "PATH", arguments.python, "The program's Python (default python3)");
  AddValue(command, "--mpi", "LIBRARY", arguments.mpi, "The program's libmpi (default: any found)");
}

void DefineRequest(CLI::App& command, Arguments& arguments) {
  command.add_option("folder", arguments.output, "The job's output folder")
      ->type_name("DIR")
      ->required();
}

void DefineStart(CLI::App& command, Arguments& arguments) {
  DefineRequest(command, arguments);
  AddValue(command, "--for", "TIME", arguments.capture_length,
           "Close the capture after this long, and wait for that: 10s");
}

void DefineSnapshot(CLI::App& command, Arguments& arguments) {
  command.add_option("folder", arguments.paths, "The job's output folder")
      ->type_name("DIR")
      ->required();
  AddValue(command, "-o,--output", "DIR", arguments.output,
           "A folder without traces (default: a new one in the job's)");
  AddValue(command, "--run", "ID", arguments.run, "Save this run (default: all that are running)");
  AddRankAndSymbolOptions(command, arguments);
}

struct Command {
  std::string_view name;
  const char* purpose;
  void (*define)(CLI::App&, Arguments&);
  int (*run)(const Arguments&);
  std::string_view example;
  std::string_view more_examples;  // Lines for the command's own help.
};

constexpr Command kCommands[] = {
    {"record", "Run a program under the profiler", DefineRecord, RunRecord,
     "mpirun -n 4 gpuprof record --duration 30s -o out -- ./app",
     "gpuprof record --trace +torch,+shapes,+memory -- python train.py\n"
     "gpuprof record --capture nvtx:step --ranks 0 -- ./app"},
    {"start", "Open a capture in a job that runs with --capture manual", DefineStart, RunStart,
     "gpuprof start out", "gpuprof start out --for 10s"},
    {"stop", "Close that capture", DefineRequest, RunStop, "gpuprof stop out"},
    {"snapshot", "Save what a running job has kept so far; it records on", DefineSnapshot,
     RunSnapshot, "gpuprof snapshot out -o incident"},
    {"info", "List the recorded processes, and their captures", DefineInfo, RunInfo,
     "gpuprof info out"},
    {"summary", "Print the verdict, the findings and the tables that bear on them", DefineSummary,
     RunSummary, "gpuprof summary out",
     "gpuprof summary out --all\n"
     "gpuprof summary out --report kernels --by rank --format csv\n"
     "gpuprof summary out --report idle --from 10s --stack-depth 3\n"
     "gpuprof summary out --report steps\n"
     "gpuprof summary out --report last\n"
     "gpuprof summary trace.json.gz"},
    {"convert", "Write timelines, stack files, summaries and a page to share", DefineConvert,
     RunConvert, "gpuprof convert out -o results",
     "gpuprof convert out --merge --format html\n"
     "gpuprof convert out --rank 0 --format perfetto,sqlite,pprof"},
    {"import", "Keep traces of torch.profiler or Nsight Systems as .gprof files", DefineImport,
     RunImport, "gpuprof import report.nsys-rep -o out",
     "gpuprof import logs/*.pt.trace.json.gz -o out"},
    {"diff", "Show what changed between two runs", DefineDiff, RunDiff, "gpuprof diff before after",
     "gpuprof diff before after --fail-above 5% -o stacks\n"
     "gpuprof diff before after --fail-above request:p99=10% --format html -o page"},
    {"whatif", "Predict the run's time after a change", DefineWhatif, RunWhatif,
     "gpuprof whatif out --scale load_batch=0.5",
     "gpuprof whatif out --no-sync train.py:42\n"
     "gpuprof whatif out --scale sleep@solve.c:80=0 --on-rank 3\n"
     "gpuprof whatif trace.json.gz --ideal network"},
    {"pack", "Make traces readable without their binaries and spools", AddTraceOptions, RunPack,
     "gpuprof pack out"},
    {"prepare", "Build the shim that records the shapes of PyTorch's operators", DefinePrepare,
     RunPrepare, "gpuprof prepare --python .venv/bin/python"},
    {"demo", "Find a fault in a small job, fix it and compare; needs no GPU", DefineDemo, RunDemo,
     "gpuprof demo"},
    {"doctor", "Check what will work on this machine", DefineDoctor, RunDoctor,
     "srun --gpus 1 gpuprof doctor", "gpuprof doctor --python .venv/bin/python -o /scratch/out"},
};

std::string ExamplesOf(const Command& command) {
  std::string text = "Example: " + std::string(command.example);
  for (const std::string_view line : Split(command.more_examples, '\n')) {
    if (!line.empty()) text += "\n     or: " + std::string(line);
  }
  return text;
}

// Removes the recorded program's words, which CLI11 would interpret: it splits "[a,b]", for one.
Words TakeProgram(Words& words, const CLI::App& record) {
  auto word = words.begin() + 1;
  for (; word != words.end() && word->starts_with('-') && *word != "--"; ++word) {
    const CLI::Option* option = record.get_option_no_throw(*word);
    if (option != nullptr && option->get_expected_min() > 0 && word + 1 != words.end()) ++word;
  }
  Words program(word != words.end() && *word == "--" ? word + 1 : word, words.end());
  words.erase(word, words.end());
  return program;
}

std::string SeeHelp(const CLI::App& command) {
  const bool is_top = command.get_parent() == nullptr;
  return "; see `gpuprof " + (is_top ? "" : command.get_name() + " ") + "--help`";
}

[[noreturn]] void RejectFlag(const CLI::App& command, const std::string& word) {
  Words flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  const std::string closest(
      ClosestWord(word.substr(0, word.find('=')), {flags.begin(), flags.end()}));
  throw UsageError("unknown option " + word +
                   (closest.empty() ? "" : " (did you mean " + closest + "?)") + SeeHelp(command));
}

}  // namespace

int RunCommandLine(Words words, Team& team) {
  CLI::App app("Profiles CUDA, MPI, Python and CPU time, for one process or many ranks.",
               "gpuprof");
  app.set_version_flag("--version", "gpuprof " GPUPROF_VERSION);
  app.add_flag("--library-path")->description("Print the path of libgprof.so, for LD_PRELOAD");
  app.require_subcommand(1);
  Arguments arguments{.team = &team};
  std::string examples = "Examples:";
  for (const Command& command : kCommands) {
    CLI::App& parser = *app.add_subcommand(std::string(command.name), command.purpose);
    parser.allow_extras()->footer(ExamplesOf(command));
    command.define(parser, arguments);
    examples += "\n  " + std::string(command.example);
  }
  app.footer(examples + "\n  LD_PRELOAD=$(gpuprof --library-path) ./app");

  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  if (!words.empty() && words[0].starts_with('-') && app.get_option_no_throw(words[0]) == nullptr) {
    RejectFlag(app, words[0]);
  }
  if (words == Words{"--library-path"}) {
    const auto output = StandardOutput();
    *output << FindLibrary() << '\n';
    output->Finish();
    return 0;
  }
  const bool names_command = !words.empty() && !words[0].starts_with('-');
  const Command& command =
      kCommands[names_command ? Choose("command", words[0], NamesOf(kCommands)) : 0];
  const CLI::App& parser = *app.get_subcommand(std::string(command.name));
  if (names_command && command.run == RunRecord) arguments.program = TakeProgram(words, parser);
  try {
    std::ranges::reverse(words);  // As CLI11 wants them.
    app.parse(words);
  } catch (const CLI::Success& request) {
    return team.Leads() ? app.exit(request) : 0;
  } catch (const CLI::ParseError& error) {
    if (!names_command)
      throw UsageError("expected a command: " + Listed(NamesOf(kCommands)) + SeeHelp(app));
    throw UsageError(error.what() + SeeHelp(parser));
  }
  for (const std::string& word : parser.remaining()) {
    if (word != "--") RejectFlag(parser, word);
  }
  if (&team != &Team::Alone() && command.run != RunSummary && command.run != RunConvert &&
      command.run != RunWhatif) {
    throw UsageError("gpuprof-mpi runs only summary, convert and whatif; use `gpuprof " +
                     parser.get_name() + "`");
  }
  // The program that `record` runs inherits its handling of signals, and MPI has its own.
  if (command.run != RunRecord && &team == &Team::Alone()) EndQuietlyOnClosedPipe();
  // Makes a file size limit an error that is reported and cleaned up after, like a full disk.
  if (!arguments.paths.empty()) std::signal(SIGXFSZ, SIG_IGN);
  return command.run(arguments);
}

}  // namespace gpuprof
