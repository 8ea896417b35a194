// Takes any bytes through reading, every report and every export.
#include <cstdint>
#include <string>

#include "collector/format/framing.h"
#include "viewer-export/reports/processes.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/base/error.h"
#include "viewer-export/job/clock_alignment.h"
#include "viewer-export/job/matching.h"

namespace gpuprof {
namespace {

class Discard : public Output {
  void Write(std::string_view /*bytes*/) override {}
};

// A fuzzer cannot get past checksums, so input without the file's magic is taken as the messages of
// frames, separated by the frame's magic.
std::string AsTrace(std::string_view input) {
  if (input.starts_with(format::kFileMagic)) return std::string(input);
  static format::Framer framer;
  std::string trace = format::EncodeFileHeader();
  for (uint32_t sequence = 0; !input.empty(); ++sequence) {
    const std::string_view message = input.substr(0, input.find(format::kFrameMagic));
    trace += framer.Wrap(message, sequence);
    input.remove_prefix(std::min(input.size(), message.size() + format::kFrameMagic.size()));
  }
  return trace;
}

// The trace meets a copy of itself, as the next rank on another host.
std::vector<Run> AsJob(TraceFile trace, Notes& notes) {
  std::vector<Run> runs = GroupIntoRuns({std::move(trace)});
  TraceFile peer = runs[0].traces[0];
  peer.process.rank = std::max(peer.process.rank, peer.process.rank + 1);
  peer.process.boot_id += "another";
  runs[0].traces.push_back(std::move(peer));
  AlignHosts(runs[0].traces, notes);
  MatchCalls(runs[0].traces, notes);
  return runs;
}

void ReadEverything(TraceFile trace, bool vary_options) {
  Notes notes;
  const std::vector<Run> runs = AsJob(std::move(trace), notes);
  // Module paths come from the input, and must lead to no file.
  Symbolizer symbolizer({.sysroot = "/dev/null/"});
  const ReadOptions reading{symbolizer, vary_options ? Window{4, 1000} : Window()};
  SummaryOptions summary;
  if (vary_options) summary.rows = {true, true, true, true, true, true, true, true, true, 3, true};
  NoteMissingRanks(runs[0], notes);

  std::vector<const FormatSpec*> formats;
  for (const FormatSpec& format : AllFormats()) {
    if (format.name != "sqlite") formats.push_back(&format);  // It needs a real file.
  }
  const auto open = [](std::string_view) { return std::make_unique<Discard>(); };
  Export({runs[0], runs[0].traces, 0, summary, open}, formats, reading, notes);

  std::vector<Table> tables = Summarize(runs[0].traces, reading, summary, notes);
  tables.push_back(ListProcesses(runs, reading, notes));
  Discard output;
  WriteJson(tables, output);
  WriteText(tables, 40, output);
  for (const Table& table : tables) WriteCsv(table, output);
}

}  // namespace
}  // namespace gpuprof

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpuprof;
  std::optional<TraceFile> trace;
  try {
    trace = OpenTraceInMemory("rank0-host-1.gprof",
                              AsTrace({reinterpret_cast<const char*>(data), size}));
  } catch (const Error&) {
    return 0;
  }
  // Once a trace is open, nothing in it may be an error.
  ReadEverything(std::move(*trace), size % 2 == 0);
  Name::ForgetAll();
  return 0;
}
