#include "tests/unit/viewer/trace_builder.h"

#include <fmt/core.h>

#include <sstream>

#include "collector/format/framing.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/input/gprof_files.h"

namespace gpuprof::test {
namespace {

StackId AddStack(const Functions& stack, TraceWriter& writer) {
  StackId id = StackId::kNone;
  for (const Function& function : stack) {
    if (function.module.ends_with(".py") || function.module.starts_with('<')) {
      const Module script{.path = function.module, .function = function.name};
      id = writer.AddFrame(id, &script, function.line);
      continue;
    }
    const Module module{.path = function.module,
                        .is_profiler = function.module.ends_with("libgprof.so")};
    id = writer.AddFrame(id, module, {Name(function.name), Name(function.file), function.line});
  }
  return id;
}

std::string TextOf(const Cell& cell) {
  if (const auto* name = std::get_if<Name>(&cell)) return std::string(name->View());
  if (const auto* number = std::get_if<uint64_t>(&cell)) return std::to_string(*number);
  if (const auto* number = std::get_if<int64_t>(&cell)) return std::to_string(*number);
  if (const auto* real = std::get_if<double>(&cell)) return fmt::format("{:g}", *real);
  return "-";
}

}  // namespace

Label Named(const std::string& name, const std::string& domain) {
  Label label;
  label.name = Name(name);
  label.domain = Name(domain);
  return label;
}

TraceBuilder& TraceBuilder::Thread(uint32_t tid) {
  tid_ = tid;
  return *this;
}

TraceBuilder& TraceBuilder::Write(std::function<void(TraceWriter&)> write) {
  writes_.push_back(std::move(write));
  return *this;
}

TraceBuilder& TraceBuilder::NextFrame() {
  return Write([time = alive_at_](TraceWriter& writer) { writer.EndFrame(HostTime{time}); });
}

TraceBuilder& TraceBuilder::AliveAt(uint64_t time) {
  alive_at_ = time;
  return *this;
}

TraceBuilder& TraceBuilder::Notice(const std::string& text) {
  return Write([=](TraceWriter& writer) { writer.AddNotice(text); });
}

TraceBuilder& TraceBuilder::Drop(uint64_t events) {
  return Write([=](TraceWriter& writer) { writer.AddLoss(format::Loss::kEventsDropped, events); });
}

TraceBuilder& TraceBuilder::Add(Kind kind, uint64_t time, const Label& label,
                                const Fields& fields) {
  // A new track at each change of thread keeps all events in the order of these calls.
  const Tid tid{format::IsGpuOperation(kind) ? 0 : tid_};
  if (tid != track_.tid) track_ = {tid, track_.number + 1};
  const auto is_stack = [](const FieldValue& value) { return value.field == Raw(Field::kStack); };
  const auto given = std::ranges::find_if(fields, is_stack);
  const Functions& stack = stacks_.at(given == fields.end() ? 0 : given->value);
  return Write([=, track = track_](TraceWriter& writer) {
    Fields values = fields;
    std::ranges::replace_if(values, is_stack, FieldValue(Field::kStack, AddStack(stack, writer)));
    writer.Add(track, kind, writer.AddLabel(label), HostTime{time}, values);
  });
}

TraceBuilder& TraceBuilder::Push(uint64_t time, const std::string& name,
                                 const std::string& domain) {
  return Add(Kind::kRangePush, time, Named(name, domain));
}

TraceBuilder& TraceBuilder::Pop(uint64_t time, const std::string& domain) {
  return Add(Kind::kRangePop, time, Named("", domain));
}

TraceBuilder& TraceBuilder::Start(uint64_t time, const std::string& name, uint64_t id) {
  return Add(Kind::kRangeStart, time, Named(name), {{Field::kId, id}});
}

TraceBuilder& TraceBuilder::End(uint64_t time, uint64_t id) {
  return Add(Kind::kRangeEnd, time, {}, {{Field::kId, id}});
}

TraceBuilder& TraceBuilder::Call(uint64_t start, uint64_t end, const Label& label, uint64_t id,
                                 const Functions& stack) {
  Fields fields{{Field::kId, id}};
  if (!stack.empty()) fields.emplace_back(Field::kStack, StackOf(stack));
  return Add(Kind::kCallBegin, start, label, fields).Add(Kind::kCallEnd, end);
}

TraceBuilder& TraceBuilder::Launch(uint64_t start, uint64_t end, uint64_t id,
                                   const Functions& stack, const std::string& kernel) {
  Label label = Named("cudaLaunchKernel");
  label.api = Api::kCudaRuntime;
  label.role = Role::kLaunch;
  label.kernel = Name(kernel);
  return Call(start, end, label, id, stack);
}

TraceBuilder& TraceBuilder::Mpi(uint64_t start, uint64_t end, const std::string& name,
                                const std::vector<Part>& parts, const Functions& stack) {
  Label call = Named(name);
  call.api = Api::kMpi;
  Add(Kind::kCallBegin, start, call, {{Field::kStack, StackOf(stack)}});
  for (const Part& part : parts) {
    Label label;
    label.transfer = part.type;
    label.blocking = part.blocking;
    label.communicator = CommunicatorId{part.communicator};
    label.communicator_size =
        part.communicator_size != 0 ? part.communicator_size : process.world_size;
    Fields fields{{Field::kSeq, part.number}, {Field::kBytes, part.bytes}};
    if (part.peer) fields.emplace_back(Field::kPeer, *part.peer);
    if (part.type == TransferType::kSend || part.type == TransferType::kReceive) {
      fields.emplace_back(Field::kPayload, part.tag);
    }
    Add(part.kind, part.kind == Kind::kTransferStart ? start : end, label, fields);
  }
  return end == 0 ? *this : Add(Kind::kCallEnd, end);
}

TraceBuilder& TraceBuilder::Device(uint32_t number, const std::string& uuid) {
  Label label = Named("A100");
  label.device = static_cast<DeviceId>(number);
  label.uuid = Name(uuid);
  return Add(Kind::kDevice, 0, label);
}

TraceBuilder& TraceBuilder::OnDevice(uint32_t number) {
  device_ = number;
  return *this;
}

TraceBuilder& TraceBuilder::Kernel(uint64_t start, uint64_t end, const std::string& name,
                                   uint64_t id, uint32_t stream) {
  Label label = Named(name);
  label.device = static_cast<DeviceId>(device_);
  label.stream = static_cast<StreamId>(stream);
  return Add(Kind::kKernel, start, label, {{Field::kId, id}, {Field::kDuration, end - start}});
}

TraceBuilder& TraceBuilder::Copy(uint64_t start, uint64_t end, uint64_t bytes, Direction direction,
                                 Memory source, Memory target) {
  Label label;
  label.stream = StreamId{7};
  label.direction = direction;
  label.source_memory = source;
  label.target_memory = target;
  return Add(Kind::kMemcpy, start, label,
             {{Field::kDuration, end - start}, {Field::kBytes, bytes}});
}

TraceBuilder& TraceBuilder::Sample(uint64_t time, uint64_t duration, const Functions& stack,
                                   uint64_t unsampled) {
  return Add(Kind::kSample, time, {},
             {{Field::kStack, StackOf(stack)},
              {Field::kDuration, duration},
              {Field::kUnsampled, unsampled}});
}

uint64_t TraceBuilder::StackOf(const Functions& stack) {
  stacks_.push_back(stack);
  return stacks_.size() - 1;
}

std::vector<std::string> TraceBuilder::Pieces(uint64_t exit_time) const {
  const std::string bytes = Bytes(exit_time);
  std::vector pieces{bytes.substr(0, sizeof(format::FileHeader))};
  std::string_view rest = std::string_view(bytes).substr(pieces[0].size());
  while (const auto header = format::ParseFrameHeader(rest)) {
    rest.remove_prefix(pieces.emplace_back(rest.substr(0, sizeof *header + header->size)).size());
  }
  return pieces;
}

std::string TraceBuilder::Bytes(uint64_t exit_time) const {
  std::string bytes;
  const auto output = StringOutput(bytes);
  TraceWriter writer(*output, process);
  for (const auto& write : writes_) write(writer);
  writer.Finish(exit_time != 0 ? std::optional(format::Ending::kExit) : std::nullopt,
                HostTime{std::max(exit_time, alive_at_)});
  return bytes;
}

std::string Join(const std::vector<std::string>& pieces) {
  std::string bytes;
  for (const std::string& piece : pieces) bytes += piece;
  return bytes;
}

Job OpenJob(const std::vector<std::string>& traces, Passes passes, const ReadOptions& reading) {
  std::vector<Trace> opened;
  opened.reserve(traces.size());
  for (const std::string& bytes : traces) {
    opened.push_back(OpenTraceInMemory("rank0-host-100.gprof", bytes));
  }
  return PrepareJob(GroupIntoRuns(std::move(opened)).at(0), {passes, reading});
}

const ReportSpec* ReportNamed(std::string_view name) {
  return *std::ranges::find(AllReports(), name, &ReportSpec::name);
}

Result Read(const std::vector<std::string>& traces, const std::string& report,
            const std::string& columns, const Query& query) {
  const SummaryOptions options{{ReportNamed(report)}, query.rows};
  const Job job = OpenJob(traces, options.NeededPasses(), {query.window, {query.user_code}});
  Notes notes = job.notes;
  const Table table = Summarize(job, options, notes).tables.at(0);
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
  for (const FormatSpec* format : AllFormats()) {
    if (format->kind != FormatSpec::Kind::kDatabase) formats.push_back(format);
  }
  const Job job = OpenJob(traces, PassesFor(formats, {}), {window});
  const auto open = [&](const FormatSpec& /*format*/, std::string_view suffix) {
    return StringOutput(files[std::string(suffix)]);
  };
  Notes notes;
  Export({job, job.share, job.share[0].process.rank, {}, open}, formats, notes);
  return files;
}

}  // namespace gpuprof::test
