#include "tests/unit/viewer/trace_builder.h"

#include <fmt/core.h>

#include <sstream>

#include "collector/format/framing.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/job/clock_alignment.h"
#include "viewer-export/job/job_gpus.h"
#include "viewer-export/job/matching.h"

namespace gpuprof::test {
namespace {

Run OpenRun(const std::vector<std::string>& traces, Window window, Notes& notes) {
  std::vector<TraceFile> files;
  files.reserve(traces.size());
  for (const std::string& bytes : traces) {
    files.push_back(OpenTraceInMemory("rank0-host-100.gprof", bytes));
  }
  Run run = GroupIntoRuns(std::move(files)).at(0);
  AlignHosts(run.traces, notes);
  MatchCalls(run.traces, notes);
  Team& team = Team::Alone();
  JobGpus::Find(
      run.traces, window, [](uint32_t) { return true; }, team)
      ->Deliver(ShareOut(run.traces, 1), team);
  return run;
}

std::string TextOf(const Cell& cell) {
  if (const auto* name = std::get_if<Name>(&cell)) return std::string(name->View());
  if (const auto* number = std::get_if<uint64_t>(&cell)) return std::to_string(*number);
  if (const auto* number = std::get_if<int64_t>(&cell)) return std::to_string(*number);
  if (const auto* real = std::get_if<double>(&cell)) return fmt::format("{:g}", *real);
  return "-";
}

}  // namespace

pb::Label Named(const std::string& name, const std::string& domain) {
  pb::Label label;
  label.set_name(name);
  label.set_domain(domain);
  return label;
}

TraceBuilder::TraceBuilder() : frames_(1) {
  process.set_run("run");
  process.set_host("host");
  process.set_pid(100);
  process.add_command("./app");
}

TraceBuilder& TraceBuilder::Thread(uint32_t tid) {
  tid_ = tid;
  return *this;
}

TraceBuilder& TraceBuilder::NextFrame() {
  frames_.emplace_back();
  return *this;
}

TraceBuilder& TraceBuilder::Add(pb::Kind kind, uint64_t time, const pb::Label& label,
                                const Fields& fields) {
  pb::Frame& frame = CurrentFrame();
  const bool on_gpu = kind == pb::KERNEL || kind == pb::MEMCPY || kind == pb::MEMSET;
  const uint32_t tid = on_gpu ? 0 : tid_;
  if (frame.tracks().empty() || frame.tracks().rbegin()->tid() != tid) {
    frame.add_tracks()->set_tid(tid);
    previous_time_ = 0;
  }
  pb::Track& track = *frame.mutable_tracks()->rbegin();

  uint32_t bits = 0;
  for (const auto& [field, value] : fields) {
    bits |= 1U << field;
    pb::Column* column = nullptr;
    for (pb::Column& candidate : *track.mutable_columns()) {
      if (candidate.field() == field) column = &candidate;
    }
    if (column == nullptr) (column = track.add_columns())->set_field(field);
    if (field == pb::ID) {
      uint64_t previous = 0;
      for (const int64_t delta : column->deltas()) previous += delta;
      column->add_deltas(value - previous);
    } else {
      column->add_values(value);
    }
  }
  *frame.add_labels() = label;
  pb::Shapes& shapes = *frame.mutable_shapes();
  shapes.add_kind(kind);
  shapes.add_label(frame.labels_size());
  shapes.add_fields(bits);
  track.add_shape(shapes.kind_size());
  track.add_time_delta(time - previous_time_);
  previous_time_ = on_gpu ? time + fields.at(pb::DURATION) : time;
  return *this;
}

TraceBuilder& TraceBuilder::Push(uint64_t time, const std::string& name,
                                 const std::string& domain) {
  return Add(pb::RANGE_PUSH, time, Named(name, domain));
}

TraceBuilder& TraceBuilder::Pop(uint64_t time, const std::string& domain) {
  return Add(pb::RANGE_POP, time, Named("", domain));
}

TraceBuilder& TraceBuilder::Start(uint64_t time, const std::string& name, uint64_t id) {
  return Add(pb::RANGE_START, time, Named(name), {{pb::ID, id}});
}

TraceBuilder& TraceBuilder::End(uint64_t time, uint64_t id) {
  return Add(pb::RANGE_END, time, {}, {{pb::ID, id}});
}

TraceBuilder& TraceBuilder::Call(uint64_t start, uint64_t end, const pb::Label& label, uint64_t id,
                                 const Functions& stack) {
  Fields fields{{pb::ID, id}};
  if (!stack.empty()) fields[pb::STACK] = StackOf(stack);
  return Add(pb::CALL_BEGIN, start, label, fields).Add(pb::CALL_END, end);
}

TraceBuilder& TraceBuilder::Launch(uint64_t start, uint64_t end, uint64_t id,
                                   const Functions& stack, const std::string& kernel) {
  pb::Label label = Named("cudaLaunchKernel");
  label.set_api(pb::Label::CUDA_RUNTIME);
  label.set_role(pb::Label::LAUNCH);
  label.set_kernel(kernel);
  return Call(start, end, label, id, stack);
}

TraceBuilder& TraceBuilder::Mpi(uint64_t start, uint64_t end, const std::string& name,
                                const std::vector<Part>& parts, const Functions& stack) {
  pb::Label call = Named(name);
  call.set_api(pb::Label::MPI);
  Add(pb::CALL_BEGIN, start, call, {{pb::STACK, StackOf(stack)}});
  for (const Part& part : parts) {
    pb::Label label;
    label.set_transfer(part.type);
    label.set_blocking(part.blocking);
    label.set_communicator(part.communicator);
    label.set_communicator_size(part.communicator_size != 0 ? part.communicator_size
                                                            : process.world_size());
    Fields fields{{pb::SEQ, part.number}, {pb::BYTES, part.bytes}};
    if (part.peer) fields[pb::PEER] = *part.peer;
    if (part.type == pb::Label::SEND || part.type == pb::Label::RECEIVE) {
      fields[pb::PAYLOAD] = part.tag;
    }
    Add(part.kind, part.kind == pb::TRANSFER_START ? start : end, label, fields);
  }
  return end == 0 ? *this : Add(pb::CALL_END, end);
}

TraceBuilder& TraceBuilder::Device(uint32_t number, const std::string& uuid) {
  pb::Label label = Named("A100");
  label.set_device(number);
  label.set_uuid(uuid);
  return Add(pb::DEVICE, 0, label);
}

TraceBuilder& TraceBuilder::OnDevice(uint32_t number) {
  device_ = number;
  return *this;
}

TraceBuilder& TraceBuilder::Kernel(uint64_t start, uint64_t end, const std::string& name,
                                   uint64_t id, uint32_t stream) {
  pb::Label label = Named(name);
  label.set_device(device_);
  label.set_stream(stream);
  return Add(pb::KERNEL, start, label, {{pb::ID, id}, {pb::DURATION, end - start}});
}

TraceBuilder& TraceBuilder::Copy(uint64_t start, uint64_t end, uint64_t bytes,
                                 pb::Label::Direction direction, pb::Label::Memory source,
                                 pb::Label::Memory target) {
  pb::Label label;
  label.set_stream(7);
  label.set_direction(direction);
  label.set_source_memory(source);
  label.set_target_memory(target);
  return Add(pb::MEMCPY, start, label, {{pb::DURATION, end - start}, {pb::BYTES, bytes}});
}

TraceBuilder& TraceBuilder::Sample(uint64_t time, uint64_t duration, const Functions& stack,
                                   uint64_t unsampled) {
  return Add(pb::SAMPLE, time, {},
             {{pb::STACK, StackOf(stack)}, {pb::DURATION, duration}, {pb::UNSAMPLED, unsampled}});
}

uint64_t TraceBuilder::StackOf(const Functions& stack) {
  pb::Frame& frame = CurrentFrame();
  pb::Stacks& nodes = *frame.mutable_stacks();
  for (const Function& function : stack) {
    pb::Symbols& symbols = *symbols_.add_symbols();
    symbols.mutable_module()->set_path(function.module);
    symbols.mutable_module()->set_is_profiler(function.module.ends_with("libgprof.so"));
    symbols.add_texts(function.name);
    symbols.add_texts(function.file);
    pb::ResolvedAddress& address = *symbols.add_addresses();
    address.set_address(0x1000 + symbols_.symbols_size());
    address.add_function(1);
    address.add_file(2);
    address.add_line(function.line);

    *frame.add_modules() = symbols.module();
    nodes.add_parent_distance(&function == stack.data() ? nodes.address_size() + 1 : 1);
    nodes.add_module(frame.modules_size());
    nodes.add_address(address.address());
  }
  return stack.empty() ? 0 : nodes.address_size();
}

std::vector<std::string> TraceBuilder::Pieces(uint64_t exit_time) const {
  std::vector<pb::Frame> frames = frames_;
  if (!symbols_.symbols().empty()) frames.push_back(symbols_);
  *frames.front().mutable_process() = *frames.back().mutable_process() = process;
  if (exit_time != 0) {
    frames.back().mutable_end()->set_reason(pb::End::EXIT);
    frames.back().mutable_end()->set_time(exit_time);
  }
  std::vector<std::string> pieces{format::EncodeFileHeader()};
  format::Framer framer;
  for (const pb::Frame& frame : frames) {
    pieces.emplace_back(framer.Wrap(frame.SerializeAsString(), pieces.size() - 1));
  }
  return pieces;
}

std::string TraceBuilder::Bytes(uint64_t exit_time) const { return Join(Pieces(exit_time)); }

std::string Join(const std::vector<std::string>& pieces) {
  std::string bytes;
  for (const std::string& piece : pieces) bytes += piece;
  return bytes;
}

Result Read(const std::vector<std::string>& traces, const std::string& report,
            const std::string& columns, const Query& query) {
  Symbolizer symbolizer;
  Notes notes;
  const SummaryOptions options{{&*std::ranges::find(AllReports(), report, &ReportSpec::name)},
                               query.rows};
  const Table table = Summarize(OpenRun(traces, query.window, notes).traces,
                                {symbolizer, query.window, query.user_code}, options, notes)[0];
  Result result;
  for (const Row& row : table.rows) {
    std::istringstream names(columns);
    const char* separator = "";
    for (std::string name; names >> name; separator = " | ") {
      result.rows += separator + TextOf(row.at(table.FindColumn(name).value_or(SIZE_MAX)));
    }
    result.rows += '\n';
  }
  for (const std::string& line : notes.Lines()) result.notes += line + '\n';
  return result;
}

std::map<std::string, std::string> Convert(const std::vector<std::string>& traces, Window window) {
  std::map<std::string, std::string> files;
  std::vector<const FormatSpec*> formats;
  for (const FormatSpec& format : AllFormats()) {
    if (format.name != "sqlite") formats.push_back(&format);  // It needs a real file.
  }
  Notes notes;
  const Run run = OpenRun(traces, window, notes);
  const auto open = [&](std::string_view suffix) {
    return StringOutput(files[std::string(suffix)]);
  };
  Symbolizer symbolizer;
  Export({run, run.traces, run.traces[0].process.rank, {}, open}, formats, {symbolizer, window},
         notes);
  return files;
}

}  // namespace gpuprof::test
