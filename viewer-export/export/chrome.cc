// Chrome's trace event JSON, with the categories and arguments that tools know from PyTorch.
#include <fmt/core.h>

#include <unordered_map>

#include "viewer-export/export/chrome_labels.h"
#include "viewer-export/export/chrome_tracks.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/export/flame_chart.h"
#include "viewer-export/export/timeline.h"
#include "viewer-export/read/job/mailboxes.h"
#include "viewer-export/read/operation_names.h"

namespace gpuprof {
namespace {

using format::Field;

// Each process in a file has its own span of correlation and flow ids.
constexpr uint64_t kIdsPerProcess = uint64_t{1} << 36;
constexpr size_t kMaxCachedBytes = 16 << 20;

// Exact to the nanosecond, with no floating point.
void WriteMicroseconds(int64_t nanoseconds, Output& output) {
  if (nanoseconds < 0) output << '-';
  const uint64_t size = nanoseconds < 0 ? -nanoseconds : nanoseconds;
  const char fraction[] = {'.', char('0' + size / 100 % 10), char('0' + size / 10 % 10),
                           char('0' + size % 10)};
  output << size / 1000 << std::string_view(fraction, sizeof fraction);
}

// The same for the sender and the receiver.
uint64_t FlowId(const MessageId& message, uint32_t own_rank) {
  const auto [sender, receiver] =
      message.is_outgoing ? std::pair(own_rank, message.peer) : std::pair(message.peer, own_rank);
  uint64_t id = 0;
  for (const uint64_t part : {message.communicator, uint64_t{sender} << 32 | receiver,
                              uint64_t{message.tag}, message.number}) {
    id = (id ^ part) * 0x9E3779B97F4A7C15;
    id ^= id >> 32;
  }
  return id;
}

// Writes the events of one trace. Times move to the common clock only here, after the layout. That
// keeps their order, and so slices still nest.
class ProcessWriter {
 public:
  ProcessWriter(const TraceContext& trace, ChromeTracks& tracks, uint64_t first_id,
                bool draws_messages, Output& output)
      : file_(trace.file),
        stacks_(trace.stacks),
        tracks_(tracks),
        first_id_(first_id),
        draws_messages_(draws_messages),
        output_(output) {}

  void WriteSlice(const Slice& slice, const Track& track, std::span<const Transfer> transfers) {
    if (slice.kind == Slice::Kind::kFlowStart) return WriteFlow(R"("s")", slice, track);
    const ChromeLabel& label = LabelOf(slice);
    const bool is_instant =
        slice.kind == Slice::Kind::kMark || slice.kind == Slice::Kind::kMemoryChange;
    StartEvent(is_instant ? R"("i","s":"t")" : R"("X")", slice.start, track);
    if (!is_instant) {
      WriteMicroseconds(file_.OnCommonClock(slice.end) - file_.OnCommonClock(slice.start),
                        output_ << R"(,"dur":)");
    }
    arguments_ = label.arguments;
    if (!transfers.empty()) arguments_ += TransferArguments(transfers);
    AddOwnArguments(slice);
    output_ << label.members;
    if (!arguments_.empty()) {
      output_ << R"(,"args":{)" << std::string_view(arguments_).substr(1) << '}';
    }
    output_ << '}';
    if (slice.kind == Slice::Kind::kOperation && slice.gpu.has_flow) {
      WriteFlow(R"("f","bp":"e")", slice, track);
    }
    if (draws_messages_ && slice.kind == Slice::Kind::kCall && slice.call.result == 0) {
      for (const Transfer& transfer : transfers) WriteMessageFlow(slice, track, transfer);
    }
  }

  // Begin and end events, because Perfetto shows no sample events from JSON, and tools that add up
  // complete events should not count these.
  void WriteSampleEdge(uint32_t tid, int64_t time, Name function) {
    StartEvent(function.Empty() ? R"("E")" : R"("B")", time, {0, tid, Track::Kind::kSamples});
    output_ << R"(,"cat":"cpu_sample")";
    if (!function.Empty()) output_ << R"(,"name":)" << JsonString(function.View());
    output_ << '}';
  }

  // It has no duration, so tools that add up PyTorch's events pass over it.
  void WriteCounter(const Counter& counter, int64_t time, uint64_t value) {
    output_ << ",\n"
            << R"({"ph":"C","pid":)" << tracks_.PidOf(counter.group) << R"(,"tid":0,"ts":)";
    WriteMicroseconds(file_.OnCommonClock(time), output_);
    output_ << R"(,"cat":")" << counter.category << R"(","name":)" << JsonString(counter.name)
            << R"(,"args":{")" << counter.unit << R"(":)" << value << "}}";
  }

 private:
  using Cache = std::unordered_map<uint64_t, ChromeLabel>;

  void StartEvent(std::string_view phase, int64_t time, const Track& track) {
    output_ << ",\n{\"ph\":" << phase << tracks_.Place(track) << R"(,"ts":)";
    WriteMicroseconds(file_.OnCommonClock(time), output_);
  }

  void WriteFlow(std::string_view phase, const Slice& slice, const Track& track) {
    StartEvent(phase, slice.start, track);
    output_ << R"(,"cat":"ac2g","name":"ac2g","id":)" << first_id_ + slice.order << '}';
  }

  // From the start of the call that sends to just inside the end of the one that has received.
  void WriteMessageFlow(const Slice& call, const Track& track, const Transfer& transfer) {
    const std::optional<MessageId> message = MessageId::Of(transfer);
    if (!message || transfer.starts != message->is_outgoing) return;
    if (message->is_outgoing) {
      StartEvent(R"("s")", call.start, track);
    } else {
      StartEvent(R"("f","bp":"e")", std::max(call.start, call.end - 2), track);
    }
    output_ << fmt::format(R"(,"cat":"mpi_message","name":"message","id":"{:#x}"}})",
                           FlowId(*message, file_.process.rank));
  }

  const ChromeLabel& LabelOf(const Slice& slice) {
    if (slice.kind == Slice::Kind::kCall || slice.kind == Slice::Kind::kPolls) {
      const Slice::CallDetail& call = slice.call;
      return Cached(call_labels_, *call.label, call.stack, [&] {
        const Stack stack = stacks_.OfCall(call.stack, *call.label);
        return DescribeCall(*call.label, call.stack == 0 ? nullptr : &stack);
      });
    }
    if (slice.kind == Slice::Kind::kOperation) {
      const Operation operation = slice.AsOperation();
      return Cached(other_labels_, *operation.label, static_cast<uint32_t>(operation.kind),
                    [&] { return DescribeOperation(operation, operation_names_.Of(operation)); });
    }
    if (slice.IsTorch()) {
      const Slice::TorchDetail& torch = slice.torch;
      return Cached(
          torch.is_free ? other_labels_ : torch_labels_, *torch.label,
          torch.is_free ? static_cast<uint32_t>(format::Kind::kTensorFree) : torch.stack, [&] {
            const Name site = torch.stack == 0 ? Name() : Site(stacks_.OfSample(torch.stack));
            return slice.kind == Slice::Kind::kMemoryChange
                       ? DescribeMemoryChange(*torch.label, torch.is_free, site)
                       : DescribeOperator(*torch.label, site);
          });
    }
    const Annotation& note = slice.annotation;
    const auto describe = [&] { return DescribeAnnotation(*note.label, note.RawName()); };
    if (note.Has(Field::kSeq) || note.Has(Field::kOpId)) return numbered_ = describe();
    return Cached(other_labels_, *note.label, 0, describe);
  }

  const ChromeLabel& Cached(Cache& cache, const Label& label, uint64_t variant,
                            const auto& describe) {
    if (cached_bytes_ > kMaxCachedBytes) {
      call_labels_.clear();
      torch_labels_.clear();
      other_labels_.clear();
      cached_bytes_ = 0;
    }
    ChromeLabel& entry = cache[variant << 32 | label.index];
    if (entry.members.empty()) {
      entry = describe();
      cached_bytes_ += sizeof entry + entry.members.size() + entry.arguments.size();
    }
    return entry;
  }

  void AddOwnArguments(const Slice& slice) {
    if (slice.kind == Slice::Kind::kOperation) {
      AddNumber("correlation", first_id_ + slice.gpu.correlation);
      if (slice.gpu.kind != format::Kind::kKernel) AddNumber("bytes", slice.gpu.bytes);
      if (slice.gpu.copies > 1) AddNumber("copies", slice.gpu.copies);
      if (slice.gpu.graph_node != 0) AddNumber("graph node id", slice.gpu.graph_node);
    } else if (slice.kind == Slice::Kind::kCall) {
      const Label& label = *slice.call.label;
      if (!label.IsWait() && label.api != format::Api::kMpi) {
        AddNumber("correlation", first_id_ + slice.call.correlation);
      }
      if (slice.call.result != 0) AddNumber("result", slice.call.result);
    } else if (slice.kind == Slice::Kind::kPolls) {
      AddNumber("polls", slice.call.polls);
      AddNumber("in_calls_ns", slice.call.time_in_polls);
    } else if (slice.kind == Slice::Kind::kMemoryChange) {
      AddNumber("Addr", slice.torch.address);
      if (slice.torch.bytes != 0) AddNumber("Bytes", slice.torch.bytes);
    } else if (slice.IsTorch()) {
      if (slice.torch.bytes != 0) AddNumber("alloc_bytes", slice.torch.bytes);
    } else if (const Annotation& note = slice.annotation; note.Has(Field::kPayload)) {
      arguments_ += R"(,"payload":)" + PayloadValue(note.label->payload_type, note.payload);
    }
    if (slice.open) arguments_ += R"(,"open":true)";
  }

  void AddNumber(std::string_view key, uint64_t value) {
    arguments_.append(",\"").append(key).append("\":");
    arguments_ += PayloadValue(format::PayloadType::kUnsigned, value);
  }

  const TraceFile& file_;
  StackNames& stacks_;
  ChromeTracks& tracks_;
  uint64_t first_id_;
  bool draws_messages_;
  Output& output_;
  OperationNames operation_names_;
  Cache call_labels_, torch_labels_, other_labels_;
  size_t cached_bytes_ = 0;
  ChromeLabel numbered_;
  std::string arguments_;
};

class ChromeExporter : public Exporter, private Observer {
 public:
  explicit ChromeExporter(const ExportJob& job)
      : output_(job.open("trace.json")),
        has_several_ranks_(!job.traces.empty() &&
                           job.traces.front().process.rank != job.traces.back().process.rank) {
    // Holistic Trace Analysis finds the rank by a pattern that needs these spaces, and takes the
    // first event to be metadata.
    *output_ << R"({"schemaVersion": 1, "displayTimeUnit": "ns", "run": )" << JsonString(job.run.id)
             << ",\n\"distributedInfo\": {\"rank\": " << job.rank.value_or(0)
             << R"(, "world_size": )" << std::max(job.run.world_size, 1U) << "},\n"
             << "\"traceEvents\": [\n"
             << R"({"ph":"M","ts":0,"pid":0,"tid":0,"name":"producer","args":{"name":"gpuprof"}})";
  }

  std::vector<Observer*> Observers() override { return {this}; }

  void Finish(const Notes& notes) override {
    *output_ << "\n],\n\"warnings\": [";
    std::string_view separator;
    for (const std::string& note : notes.Lines()) {
      *output_ << std::exchange(separator, ",\n") << JsonString(note);
    }
    *output_ << "]}\n";
    output_->Finish();
  }

 private:
  void Begin(const TraceContext& trace) override {
    tracks_.Begin(trace);
    writer_ = std::make_unique<ProcessWriter>(trace, tracks_, kIdsPerProcess * process_count_++,
                                              has_several_ranks_, *output_);
    chart_ = std::make_unique<FlameChart>(
        trace.stacks, std::bind_front(&ProcessWriter::WriteSampleEdge, writer_.get()));
  }

  void OnRange(const Range& range) override { timeline_.Add(range); }
  void OnOperator(const TorchOperator& op) override { timeline_.Add(op); }
  void OnMemoryChange(const MemoryChange& change) override { timeline_.Add(change); }
  void OnAllocation(const Allocation& block) override { timeline_.Add(block); }
  void OnMark(const Mark& mark) override { timeline_.Add(mark); }
  void OnCall(const Call& call) override { timeline_.Add(call); }
  void OnCommunication(const Communication& call) override { timeline_.Add(call); }
  void OnPolls(const Polls& polls) override { timeline_.Add(polls); }
  void OnWait(const Call& wait) override { timeline_.Add(wait); }
  void OnSample(const Sample& sample) override { chart_->Add(sample); }
  void OnOperation(const Operation& operation, const Call* launch) override {
    timeline_.Add(operation, launch);
  }

  void End() override {
    chart_->Finish();
    timeline_.Finish(std::bind_front(&ProcessWriter::WriteSlice, writer_.get()),
                     std::bind_front(&ProcessWriter::WriteCounter, writer_.get()));
    timeline_ = {};
    tracks_.End(*output_);
  }

  std::unique_ptr<Output> output_;
  bool has_several_ranks_;
  ChromeTracks tracks_;
  uint64_t process_count_ = 0;
  std::unique_ptr<ProcessWriter> writer_;
  std::unique_ptr<FlameChart> chart_;
  Timeline timeline_;
};

}  // namespace

std::unique_ptr<Exporter> MakeChromeExporter(const ExportJob& job) {
  return std::make_unique<ChromeExporter>(job);
}

}  // namespace gpuprof
