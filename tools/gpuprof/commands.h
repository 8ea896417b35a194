// The commands of gpuprof. Each returns the exit status, or throws UsageError or Error.
#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/base/team.h"

namespace gpuprof {

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The command line as typed. Each command checks the values that it uses.
struct Arguments {
  Team* team = &Team::Alone();  // The processes that were all given this command line.

  std::vector<std::string> paths;
  std::optional<std::string> run, ranks, from, to;
  std::optional<std::string> step, steps, range, capture;
  std::vector<std::string> comm_kernels;
  std::vector<std::string> symbols, user_code;
  bool interpreter_frames = false, inferred_steps = false;
  std::string sysroot;

  std::vector<std::string> reports, by;
  std::optional<std::string> sort, limit, stack_depth;
  bool raw_names = false;
  bool each = false;
  bool all = false;
  bool histogram = false;

  std::string table_format = "table";
  std::vector<std::string> formats;
  std::string output;
  bool merge = false;
  bool gzip = false;

  std::optional<std::string> run_a, run_b;
  std::vector<std::string> fail_above;

  std::vector<std::string> scales, no_sync, ideal;
  std::optional<std::string> on_ranks;
  bool balance = false, keep_start_up = false;

  std::map<std::string, std::optional<std::string>> settings;  // By variable.
  std::vector<std::string> program;
  bool no_pack = false;
  std::optional<std::string> capture_length;

  std::optional<std::string> python, cache, mpi;
};

int RunRecord(const Arguments& arguments);
int RunInfo(const Arguments& arguments);
int RunSummary(const Arguments& arguments);
int RunConvert(const Arguments& arguments);
int RunImport(const Arguments& arguments);
int RunDiff(const Arguments& arguments);
int RunWhatif(const Arguments& arguments);
int RunPack(const Arguments& arguments);
int RunPrepare(const Arguments& arguments);
int RunDemo(const Arguments& arguments);
int RunDoctor(const Arguments& arguments);
int RunStart(const Arguments& arguments);
int RunStop(const Arguments& arguments);
int RunSnapshot(const Arguments& arguments);

// The values of --report for `diff`.
std::vector<std::string_view> DiffReportNames();

// Parses the command line, and runs the command or prints the help that it asks for.
int RunCommandLine(std::vector<std::string> words, Team& team);

}  // namespace gpuprof
