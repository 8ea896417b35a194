// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <algorithm>

#include "collector/settings.h"
#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/table_options.h"
#include "viewer-export/export/exporter.h"

namespace gpuprof {
namespace {

using Words = std::vector<std::string>;

// The last one counts, so that a script's defaults can be overridden.
template <typename Text>
void AddValue(CLI::App& command, const std::string& flags, const std::string& kind, Text& target,
              const std::string& help) {
  command.add_option_function<std::string>(
             flags, [&](const std::string& v) { target = v; }, help)
      ->type_name(kind)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

// Takes one word each time it is given, so that it cannot swallow the paths after it.
CLI::Option* AddList(CLI::App& command, const std::string& flag, const std::string& kind,
                     Words& target, const std::string& help) {
  return command.add_option(flag, target, help)->type_name(kind)->allow_extra_args(false);
}

void AddRankAndSymbolOptions(CLI::App& command, Arguments& arguments) {
  AddValue(command, "--rank", "LIST", arguments.ranks, "Read only these ranks: 0,4-7");
  AddList(command, "--symbols", "DIR", arguments.symbols, "Look here for binaries and debug files");
  AddValue(command, "--sysroot", "DIR", arguments.sysroot, "The recording machine's / is here");
}

void AddWindowOptions(CLI::App& command, Arguments& arguments) {
  AddValue(command, "--from", "TIME", arguments.from, "Begin this long after the run began: 2s");
  AddValue(command, "--to", "TIME", arguments.to, "End this long after the run began");
}

void AddStackOptions(CLI::App& command, Arguments& arguments) {
  AddList(command, "--user-code", "PATH", arguments.user_code,
          "Your code is what has its source or binary here");
  command.add_flag("--interpreter-frames", arguments.interpreter_frames,
                   "Keep Python's own native frames in stacks");
}

void AddTraceOptions(CLI::App& command, Arguments& arguments) {
  command.add_option("paths", arguments.paths, "Folders of traces, or .gprof files")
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
  AddValue(command, "--limit", "N", arguments.limit, "Rows in a table (default 40; 0 for all)");
  command.add_flag("--histogram", arguments.histogram, "Draw the durations of each row, log-scale");
  command.add_flag("--raw-names", arguments.raw_names, "Keep PyTorch's seq and op_id in names");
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
}

void DefineSummary(CLI::App& command, Arguments& arguments) {
  DefineInfo(command, arguments);
  AddTableOptions(command, arguments);
}

void DefineConvert(CLI::App& command, Arguments& arguments) {
  AddValue(command, "-o,--output", "DIR", arguments.output, "Default: the folder that is read");
  AddList(command, "--format", "LIST", arguments.formats, Listed(NamesOf(AllFormats())))
      ->delimiter(',');
  command.add_flag("--merge", arguments.merge, "Write one set of files, all_*, for all ranks");
  AddReadOptions(command, arguments);
  AddTableOptions(command, arguments);
}

void DefineDiff(CLI::App& command, Arguments& arguments) {
  command.add_option("paths", arguments.paths, "A (before) and B (after), or a folder with both")
      ->type_name("PATH")
      ->required();
  AddValue(command, "--fail-above", "PERCENT", arguments.fail_above,
           "Exit with 3 if a total grew by more, beyond noise");
  AddValue(command, "-o,--output", "DIR", arguments.output,
           "Write differential folded stacks here");
  AddList(command, "--report", "LIST", arguments.reports, Listed(DiffReportNames()))
      ->delimiter(',');
  AddTableFormat(command, arguments);
  AddValue(command, "--limit", "N", arguments.limit, "Rows in a table (default 20; 0 for all)");
  AddValue(command, "--run-a", "ID", arguments.run_a, "The run of A, as `gpuprof info` names it");
  AddValue(command, "--run-b", "ID", arguments.run_b, "The run of B");
  AddRankAndSymbolOptions(command, arguments);
  AddWindowOptions(command, arguments);
  AddStackOptions(command, arguments);
}

void DefinePrepare(CLI::App& command, Arguments& arguments) {
  AddValue(command, "--python", "PATH", arguments.python, "The program's Python (default python3)");
  AddValue(command, "--cache", "DIR", arguments.cache, "Where to keep it, in place of GPROF_CACHE");
}

void DefineRequest(CLI::App& command, Arguments& arguments) {
  command.add_option("folder", arguments.output, "The job's output folder")
      ->type_name("DIR")
      ->required();
}

struct Command {
  std::string_view name;
  const char* purpose;
  void (*define)(CLI::App&, Arguments&);
  int (*run)(const Arguments&);
  const char* example;
};

constexpr Command kCommands[] = {
    {"record", "Run a program under the profiler", DefineRecord, RunRecord,
     "mpirun -n 4 gpuprof record --duration 30s -o out -- ./app"},
    {"start", "Open a capture in a job that runs with --capture manual", DefineRequest, RunStart,
     "gpuprof start out"},
    {"stop", "Close that capture", DefineRequest, RunStop, "gpuprof stop out"},
    {"info", "List the recorded processes", DefineInfo, RunInfo, "gpuprof info out"},
    {"summary", "Print tables of kernels, copies, calls, ranges and CPU time", DefineSummary,
     RunSummary, "gpuprof summary out --report kernels --by rank --format csv"},
    {"convert", "Write timelines, stack files and summaries", DefineConvert, RunConvert,
     "gpuprof convert out -o results"},
    {"diff", "Show what changed between two runs", DefineDiff, RunDiff,
     "gpuprof diff before after --fail-above 5% -o stacks"},
    {"pack", "Make traces readable without their binaries and spools", AddTraceOptions, RunPack,
     "gpuprof pack out"},
    {"prepare", "Build the shim that records the shapes of PyTorch's operators", DefinePrepare,
     RunPrepare, "gpuprof prepare --python .venv/bin/python"},
};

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

[[noreturn]] void RejectFlag(const CLI::App& command, const std::string& word) {
  Words flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  const std::string closest(
      ClosestWord(word.substr(0, word.find('=')), {flags.begin(), flags.end()}));
  throw UsageError("unknown option " + word +
                   (closest.empty() ? "" : " (did you mean " + closest + "?)") + "; see `gpuprof " +
                   command.get_name() + " --help`");
}

}  // namespace

int RunCommandLine(Words words, Team& team) {
  CLI::App app("Profiles CUDA, NVTX and CPU time, for one process or many ranks.", "gpuprof");
  app.set_version_flag("--version", "gpuprof " GPUPROF_VERSION);
  app.require_subcommand(1);
  Arguments arguments{.team = &team};
  std::string examples = "Examples:";
  for (const Command& command : kCommands) {
    CLI::App& parser = *app.add_subcommand(std::string(command.name), command.purpose);
    parser.allow_extras()->footer(std::string("Example: ") + command.example);
    command.define(parser, arguments);
    examples += std::string("\n  ") + command.example;
  }
  app.footer(examples);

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
      throw UsageError("expected a command: " + Listed(NamesOf(kCommands)) +
                       "; see `gpuprof --help`");
    throw UsageError(std::string(error.what()) + "; see `gpuprof " + parser.get_name() +
                     " --help`");
  }
  for (const std::string& word : parser.remaining()) {
    if (word != "--") RejectFlag(parser, word);
  }
  if (&team != &Team::Alone() && command.run != RunSummary && command.run != RunConvert) {
    throw UsageError("gpuprof-mpi runs only summary and convert; use `gpuprof " +
                     parser.get_name() + "`");
  }
  return command.run(arguments);
}

}  // namespace gpuprof
