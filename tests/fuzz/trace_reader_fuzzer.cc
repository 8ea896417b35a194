// Takes any bytes through reading, every report and every export.
#include <cstdint>
#include <string>

#include "collector/format/framing.h"
#include "viewer-export/base/error.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/input/gprof_files.h"
#include "viewer-export/reports/processes.h"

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
Job AsJob(Trace trace, Window window) {
  Run run = GroupIntoRuns({std::move(trace)}).at(0);
  Trace peer = run.traces[0];
  peer.process.rank = std::max(peer.process.rank, Rank{Raw(peer.process.rank) + 1});
  peer.process.boot_id += "another";
  run.traces.push_back(std::move(peer));
  // Module paths come from the input, and must lead to no file.
  const auto symbolizer = std::make_shared<Symbolizer>(SymbolPaths{.sysroot = "/dev/null/"});
  return PrepareJob(std::move(run), {Passes::All(), {window, {}, symbolizer}});
}

void ReadEverything(Trace trace, bool vary_options) {
  const Job job =
      AsJob(std::move(trace), vary_options ? Window{RunTime{4}, RunTime{1000}} : Window());
  SummaryOptions summary;
  if (vary_options) {
    summary.rows = {.by_rank = true,
                    .by_process = true,
                    .by_thread = true,
                    .by_device = true,
                    .by_stream = true,
                    .by_size = true,
                    .by_peer = true,
                    .by_communicator = true,
                    .by_module = true,
                    .by_shape = true,
                    .by_site = true,
                    .by_launch_site = true,
                    .stack_depth = 3,
                    .raw_names = true,
                    .by_step = true};
  }

  std::vector<const FormatSpec*> formats;
  for (const FormatSpec* format : AllFormats()) {
    if (format->kind != FormatSpec::Kind::kDatabase) formats.push_back(format);
  }
  const auto open = [](const FormatSpec&, std::string_view) { return std::make_unique<Discard>(); };
  Notes notes;
  Export({job, job.share, Rank{}, summary, open}, formats, notes);

  std::vector<Table> tables = Summarize(job, summary, notes).tables;
  tables.push_back(ListProcesses({&job, 1}, notes));
  Discard output;
  WriteJson(tables, output);
  WriteText(tables, 40, output);
  for (const Table& table : tables) WriteCsv(table, output);
}

}  // namespace
}  // namespace gpuprof

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpuprof;
  std::optional<Trace> trace;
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
