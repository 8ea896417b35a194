// Nsight's tables of NVTX, OS calls and samples. NCCL's calls and Python's samples are NVTX events
// with binary payloads.
#include <algorithm>
#include <bit>
#include <cstring>

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/input/nsight/session.h"
#include "viewer-export/symbols/code_origin.h"

namespace gpuprof::foreign {
namespace {

using format::Field;
using format::Kind;

constexpr std::string_view kPythonDomain = "Python Periodic Sampling";
constexpr const char* kWithoutBlobs = " (export with --include-blobs=true)";

// By NVTX_EVENTS.eventType. Those from 65 on were read from .nvtxt files.
Kind KindOfNvtx(int64_t type) {
  if (type == 34 || type == 65) return Kind::kMark;
  if (type == 35 || type == 59 || type == 67 || type == 70) return Kind::kRangePush;
  if (type == 37 || type == 60 || type == 69 || type == 71) return Kind::kRangeStart;
  return Kind::kNone;
}
constexpr int64_t kNvtxCategory = 33, kNvtxThreadName = 39, kNvtxDomain = 75;

// 0 beyond the end.
template <typename T>
T NumberAt(std::string_view bytes, uint64_t offset) {
  T number{};
  if (offset <= bytes.size() && bytes.size() - offset >= sizeof number) {
    std::memcpy(&number, bytes.data() + offset, sizeof number);
  }
  return number;
}

// A blob has a count of payloads, then the schema, size and offset of each. One is enough here.
std::pair<int64_t, std::string_view> FirstPayload(std::string_view blob) {
  const auto size = NumberAt<uint64_t>(blob, 16), offset = NumberAt<uint64_t>(blob, 24);
  return {NumberAt<int64_t>(blob, 8), blob.substr(std::min<uint64_t>(offset, blob.size()), size)};
}

// Nsight escapes Python's names for HTML.
std::string WithoutEntities(std::string text) {
  for (const auto& [entity, letter] : {std::pair("&lt;", "<"), {"&gt;", ">"}, {"&amp;", "&"}}) {
    for (size_t at = 0; (at = text.find(entity, at)) != text.npos; ++at) {
      text.replace(at, std::strlen(entity), letter);
    }
  }
  return text;
}

class ThreadReader {
 public:
  explicit ThreadReader(Session& session) : session_(session), recording_(session.recording) {}

  void Read() {
    session_.ForEach("NVTX_PAYLOAD_SCHEMA_ENTRIES", [&](const TableRow& row) {
      offsets_[{row["domainId"], row["schemaId"]}][std::string(row.Bytes("name"))] = row["offset"];
    });
    session_.ForEach(
        "NVTX_EVENTS", [&](const TableRow& row) { ReadName(row); },
        "WHERE eventType IN (33, 39, 75)");
    session_.ForEachEvent(
        "NVTX_EVENTS", [&](const TableRow& row, Item& item) { ReadAnnotation(row, item); },
        "WHERE eventType NOT IN (33, 39, 75, 76)");
    session_.ForEachEvent("OSRT_API", [&](const TableRow& row, Item& item) {
      constexpr int64_t kOsCallClass = 27;  // The others mark the start and end of tracing.
      if (row.Find("eventClass").value_or(kOsCallClass) != kOsCallClass) return;
      item.kind = Kind::kOsCall;
      item.label = recording_.Intern(
          {.name = session_.String(row, "nameId"), .api = format::Api::kOsRuntime});
      item.stack = session_.CallersIn("OSRT_CALLCHAINS", row["callchainId"]);
      recording_.Add(item);
    });
    ReadSamples();
  }

 private:
  struct PythonSample {
    int64_t time;
    StackRef stack;
    bool is_running;
  };

  Name TextOf(const TableRow& row) const {
    const Name registered = session_.String(row, "textId");
    return registered.Empty() ? Name(row.Bytes("text")) : registered;
  }

  void ReadName(const TableRow& row) {
    const uint32_t process = session_.ProcessOf(row["globalTid"]);
    const int64_t type = row["eventType"];
    if (type == kNvtxDomain) domains_[{process, row["domainId"]}] = TextOf(row);
    if (type == kNvtxCategory)
      categories_[{process, row["domainId"], row["category"]}] = TextOf(row);
    if (type == kNvtxThreadName) {
      recording_.Define(process, Kind::kThreadAlias, {.name = TextOf(row)},
                        Session::TidOf(row["globalTid"]));
    }
  }

  void ReadAnnotation(const TableRow& row, Item& item) {
    item.kind = KindOfNvtx(row["eventType"]);
    if (item.kind == Kind::kNone) return;
    const int64_t domain = row["domainId"];
    Label label{.domain = domains_[{item.process, domain}],
                .category = static_cast<uint32_t>(row["category"])};
    if (item.kind == Kind::kMark && label.domain.View() == kPythonDomain)
      return ReadPythonSample(row, item);
    if (item.kind != Kind::kMark && !row.Find("end")) item.end = kNeverEnds;
    const Name registered = session_.String(row, "textId");
    label.name =
        Name(TakeTorchSuffixes(registered.Empty() ? row.Bytes("text") : registered.View(), item));
    if (label.category != 0)
      label.category_name = categories_[{item.process, domain, label.category}];
    if (const auto color = row.Find("color")) label.color = *color;
    ReadNumber(row, label, item);
    if (label.name.View().starts_with("nccl") && label.domain.View() == "NCCL") {
      if (NcclFunctionIn(label.name.View()) != nullptr) item.transfer = NcclPayloadOf(row);
    } else if (!row.Bytes("binaryData").empty()) {
      recording_.LeaveOut("the structured payloads of NVTX");
    }
    item.label = recording_.Intern(label);
    recording_.Add(item);
  }

  static void ReadNumber(const TableRow& row, Label& label, Item& item) {
    using enum format::PayloadType;
    const auto take = [&](format::PayloadType type, std::optional<int64_t> bits) {
      if (!bits || label.payload_type != kNone) return;
      label.payload_type = type;
      item.Set(Field::kPayload, *bits);
    };
    for (const char* column : {"uint64Value", "uint32Value"}) take(kUnsigned, row.Find(column));
    for (const char* column : {"int64Value", "int32Value"}) take(kSigned, row.Find(column));
    for (const char* column : {"doubleValue", "floatValue"}) {
      if (const auto real = row.Real(column)) take(kDouble, std::bit_cast<int64_t>(*real));
    }
  }

  // The peer is left out, since it is a rank of the communicator, whose members are not known.
  TransferRef NcclPayloadOf(const TableRow& row) {
    const auto [schema, payload] = FirstPayload(row.Bytes("binaryData"));
    if (payload.empty()) {
      if (!session_.is_ours)
        recording_.LeaveOut(std::string("NCCL's sizes and communicators") + kWithoutBlobs);
      return TransferRef::kNone;
    }
    const auto& offsets = offsets_[{row["domainId"], schema}];
    const auto entry = [&, bytes = payload](const char* name) -> uint64_t {
      const auto found = offsets.find(name);
      return found != offsets.end() ? NumberAt<uint64_t>(bytes, found->second) : 0;
    };
    return recording_.Describe({.communicator = CommunicatorId{entry("NCCL communicator ID")},
                                .bytes = entry("Message size [bytes]") + entry("Bytes")});
  }

  // Each frame has the ids of its function's and file's names, and its line. The innermost is
  // first.
  void ReadPythonSample(const TableRow& row, const Item& item) {
    const auto [schema, payload] = FirstPayload(row.Bytes("binaryData"));
    const auto& offsets = offsets_[{row["domainId"], schema}];
    if (!offsets.contains("Frames") || !offsets.contains("Thread state")) {
      return recording_.LeaveOut(std::string("Python's samples") + kWithoutBlobs);
    }
    constexpr size_t kFrameBytes = 24;
    constexpr uint32_t kRunning = 1;
    const std::string_view frames =
        payload.substr(std::min<uint64_t>(offsets.at("Frames"), payload.size()));
    StackRef stack{};
    for (size_t i = frames.size() / kFrameBytes; i-- > 0;) {
      const std::string_view bytes = frames.substr(i * kFrameBytes);
      const auto function = NumberAt<int64_t>(bytes, 0), file = NumberAt<int64_t>(bytes, 8);
      const auto line = NumberAt<uint32_t>(bytes, 16);
      FrameRef& frame = python_frames_[{function, file, line}];
      if (frame == FrameRef::kNone) {
        frame = recording_.stacks.Python(
            WithoutEntities(std::string(session_.String(file).View())),
            WithoutEntities(std::string(session_.String(function).View())), line);
      }
      stack = recording_.stacks.Add(stack, frame);
    }
    python_samples_[{item.process, item.tid}].push_back(
        {item.start, stack, NumberAt<uint32_t>(payload, offsets.at("Thread state")) == kRunning});
  }

  // The CPU time that a sample stands for. Its period counts nanoseconds or cycles.
  int64_t SamplePeriod() {
    bool counts_cycles = false;
    session_.ForEach("DIAGNOSTIC_EVENT", [&](const TableRow& row) {
      const std::string_view text = row.Bytes("text");
      counts_cycles |=
          text.find("sampling period") != text.npos && text.find("Cycles") != text.npos;
    });
    const int64_t period = std::clamp<int64_t>(
        session_.NumberSetting("LINUX_PERF_OPTIONS:SAMPLING_PERIOD"), 0, INT32_MAX);
    const int64_t megahertz = session_.NumberSetting("CpuSpeedMhz"),
                  rate = session_.NumberSetting("RATE_HZ");
    if (period > 0 && !counts_cycles) return period;
    if (period > 0 && megahertz > 0) return period * 1000 / megahertz;
    if (rate > 0) return 1'000'000'000 / rate;
    recording_.Remark("the file does not say how often it sampled, so each sample counts as 1 ms");
    return 1'000'000;
  }

  // The Python frames of the thread's nearest sample, and then the native ones that those called.
  StackRef WithPython(const Item& sample, int64_t python_period) {
    const auto thread = python_samples_.find({sample.process, sample.tid});
    if (thread == python_samples_.end()) return sample.stack;
    const auto nearest = std::ranges::lower_bound(thread->second, sample.start - python_period / 2,
                                                  {}, &PythonSample::time);
    if (nearest == thread->second.end() || nearest->time > sample.start + python_period)
      return sample.stack;
    Stacks& stacks = recording_.stacks;
    std::vector<FrameRef> called;
    for (StackRef at = sample.stack; at != StackRef::kNone; at = stacks[at].caller) {
      const Stacks::Frame& frame = stacks[stacks[at].frame];
      if (frame.gap || IsInterpreter({.path = std::string(frame.module.View())}, frame.source))
        break;
      called.push_back(stacks[at].frame);
    }
    StackRef stack = nearest->stack;
    for (size_t i = called.size(); i-- > 0;) stack = stacks.Add(stack, called[i]);
    return stack;
  }

  void ReadSamples() {
    const int64_t rate = session_.NumberSetting("PYTHON_BACKTRACE_SAMPLING_OPTIONS:SAMPLING_RATE");
    const int64_t python_period = 1'000'000'000 / (rate > 0 ? rate : 1000);
    for (auto& [thread, samples] : python_samples_)
      std::ranges::stable_sort(samples, {}, &PythonSample::time);
    std::optional<int64_t> period;
    session_.ForEachEvent("COMPOSITE_EVENTS", [&](const TableRow& row, Item& item) {
      if (row["cpuCycles"] != 1) return;  // It is a stack that was taken at a context switch.
      item.kind = Kind::kSample;
      if (session_.is_ours) {
        item.stack = session_.Chain("GPUPROF_CALLCHAINS", row["callchainId"]);
        return recording_.Add(item.Set(Field::kDuration, row["sampledNs"]));
      }
      if (!period) period = SamplePeriod();
      Stacks& stacks = recording_.stacks;
      item.stack = session_.Chain("SAMPLING_CALLCHAINS", row["id"]);
      if (stacks[item.stack].depth ==
          1) {  // By default, only one sample in several has its callers.
        const FrameRef leaf = stacks[item.stack].frame;
        item.stack = stacks.Add(stacks.Add({}, stacks.Gap(format::kDepthLimitFrame)), leaf);
      }
      item.stack = WithPython(item, python_period);
      recording_.Add(item.Set(Field::kDuration, period.value_or(0)));
    });
    if (period) return;
    for (const auto& [thread, samples] : python_samples_) {
      for (const PythonSample& sample : samples) {
        Item item{sample.time, sample.time, thread.first, thread.second, {}, sample.stack};
        item.kind = Kind::kSample;
        if (sample.is_running) recording_.Add(item.Set(Field::kDuration, python_period));
      }
    }
  }

  Session& session_;
  Recording& recording_;
  std::map<std::pair<uint32_t, int64_t>, Name> domains_;  // By process and id.
  std::map<std::tuple<uint32_t, int64_t, int64_t>, Name> categories_;
  std::map<std::pair<int64_t, int64_t>, std::map<std::string, uint64_t>>
      offsets_;  // By domain and schema.
  std::map<std::tuple<int64_t, int64_t, uint32_t>, FrameRef> python_frames_;
  std::map<std::pair<uint32_t, Tid>, std::vector<PythonSample>> python_samples_;
};

}  // namespace

void ReadRangesAndSamples(Session& session) { ThreadReader(session).Read(); }

}  // namespace gpuprof::foreign
