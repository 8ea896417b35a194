// `gpuprof doctor`: what will work on this machine, and how to fix what will not.
#include <fmt/core.h>
#include <unistd.h>

#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/doctor/checks.h"
#include "tools/gpuprof/library_path.h"
#include "tools/gpuprof/terminal.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/output.h"
#include "viewer-export/export/escape.h"

namespace gpuprof {
namespace {

using enum Finding::State;

// Prints findings as they come, since a check can take seconds. Lines are not wrapped, so that
// their paths can be pasted.
class Chart {
 public:
  void Add(const Findings& findings) {
    static constexpr std::pair<const char*, Colour> kLooks[] = {
        {"ok     ", Colour::kGreen}, {"note   ", Colour::kYellow}, {"problem", Colour::kRed}};
    for (const Finding& finding : findings) {
      const auto [word, colour] = kLooks[static_cast<size_t>(finding.state)];
      Print(fmt::format("{}  {:8}  {}", Coloured(word, colour, STDOUT_FILENO), finding.subject,
                        TerminalText(finding.text)));
      if (!finding.remedy.empty()) Print(fmt::format("{:19}{}", "", TerminalText(finding.remedy)));
      problems_ += finding.state == kProblem;
    }
  }

  // Returns the exit status.
  int Conclude() const {
    Print(problems_ == 0
              ? "\nNo problems. Record with: gpuprof record -- ./app"
              : fmt::format("\n{} {}.", problems_, problems_ == 1 ? "problem" : "problems"));
    return problems_ == 0 ? 0 : 1;
  }

 private:
  static void Print(std::string_view line) {
    const auto output = StandardOutput();
    *output << line << '\n';
    output->Finish();
  }

  size_t problems_ = 0;
};

}  // namespace

int RunDoctor(const Arguments& arguments) {
  const ParsedSettings parsed = ParseSettings(environ);
  Patient patient{.settings = parsed.settings, .python = arguments.python, .mpi = arguments.mpi};
  if (!arguments.output.empty()) patient.settings.output = arguments.output;
  Chart chart;
  for (const std::string& problem : parsed.problems) {
    chart.Add({{kProblem, "settings", problem, "Correct it or unset it"}});
  }
  try {
    patient.library = FindLibrary();
  } catch (const Error& error) {
    chart.Add({{kProblem, "library", error.what(), "Nothing else can be checked without it"}});
    return chart.Conclude();
  }
  try {
    const Findings basics = CheckLibraryAndSampling(patient);
    chart.Add(basics);
    if (basics[0].state == kProblem) return chart.Conclude();
    for (const auto check :
         {CheckSystemCalls, CheckOutput, CheckCuda, CheckPython, CheckMpi, CheckNccl}) {
      chart.Add(check(patient));
    }
  } catch (const Error& error) {
    chart.Add({{kProblem, "trials", error.what(), "Set TMPDIR to a writable folder with space"}});
  }
  return chart.Conclude();
}

}  // namespace gpuprof
