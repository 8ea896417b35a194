// Reads back what export/timeline/chrome.cc writes. That has one process after another, each with
// its events and then the names of its tracks.
#include <fmt/core.h>

#include <bit>
#include <charconv>

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/input/foreign/hash.h"
#include "viewer-export/input/foreign/our_exports.h"
#include "viewer-export/input/kineto/events.h"
#include "viewer-export/input/kineto/readers.h"

namespace gpuprof::foreign {
namespace {

using format::Api;
using format::Field;
using format::Kind;

// The number that follows the last `marker`, or 0.
uint64_t NumberAfter(std::string_view marker, std::string_view text, int base = 10) {
  const size_t at = text.rfind(marker);
  uint64_t number = 0;
  if (at != text.npos) std::from_chars(&text[at] + marker.size(), text.end(), number, base);
  return number;
}

// From "function (file:line)", or from a function alone.
SourceFrame FrameDescribed(std::string_view text) {
  const size_t open = text.rfind(" ("), colon = text.rfind(':');
  const auto line = static_cast<uint32_t>(NumberAfter(":", text));
  if (open == text.npos || colon < open || line == 0 || !text.ends_with(')')) return {Name(text)};
  return {Name(text.substr(0, open)), Name(text.substr(open + 2, colon - open - 2)), line};
}

class ChromeExportReader final : public ChromeTraceReader {
 public:
  explicit ChromeExportReader(Recording& recording) : recording_(recording) {}

  const char* OnEvent(const Json& json) override {
    const ChromeEvent event(json);
    if (event.phase == "M") return AddMetadata(event), nullptr;
    if (event.category == "critical_path") return nullptr;  // It is of no process.
    if (std::exchange(is_named_, false)) NextProcess();
    if (event.category == "cpu_sample") {
      recording_.LeaveOut("the flame charts of CPU samples (the SQLite export has the samples)");
    }
    // The rest are worked out from these.
    if ((event.phase != "X" && event.phase != "i") || event.category == "gpu_user_annotation") {
      return nullptr;
    }
    std::optional<Item> item = event.Timed();
    if (!item) return kNoUsableTimes;
    item->process = process_;
    item->tid = static_cast<Tid>(event.tid->NumberOr(0));
    if (!Read(event, *item)) {
      recording_.LeaveOut(fmt::format("\"{}\" events", event.category));
      return nullptr;
    }
    if (event["site"]) item->stack = StackOf(event["stack"].text, event["site"].text);
    if (event["polls"])
      MakePolls(*item, event["polls"].NumberOr(0), event["in_calls_ns"].NumberOr(0));
    if (item->kind == Kind::kCallBegin) item->SetIf(Field::kResult, event["result"].Number());
    recording_.Add(*item);
    if (event.category != "mpi") return nullptr;
    if (event["transfer"])
      AddExportedTransfer(TransferOf(event.name, *event.args), *item, recording_);
    for (const Json& transfer : event["transfers"]) {
      AddExportedTransfer(TransferOf(event.name, transfer), *item, recording_);
    }
    return nullptr;
  }

  void OnMember(std::string_view key, const Json& value) override {
    if (key == "run") run_ = value.text;
    if (key != "warnings") return;
    for (const Json& warning : value)
      recording_.Remark("when it was exported: " + std::string(warning.text));
  }

  void Finish() override { IdentifyExportedProcesses(recording_, run_); }

 private:
  void NextProcess() {
    process_ = recording_.ProcessIndex(std::to_string(recording_.ProcessCount()));
  }

  bool Read(const ChromeEvent& event, Item& item) {
    if (ReadGpuOperation(event, recording_, item) || ReadGpuCall(event, recording_, item))
      return true;
    const std::string_view category = event.category;
    if (category == "cpu_op" || event["record_function"]) {
      const bool is_range = category != "cpu_op";
      ReadOperator(event, is_range ? format::Scope::kUserRange : format::Scope::kOperator,
                   recording_, item);
    } else if (category == "user_annotation") {
      ReadAnnotation(event, item);
    } else if (category == "cpu_instant_event") {
      ReadMemoryChange(event, recording_, item);
    } else if (category == "mpi" || category == "os_runtime" || category == "blocked") {
      const Api api = category == "mpi"       ? Api::kMpi
                      : category == "blocked" ? Api::kBlocked
                                              : Api::kOsRuntime;
      item.kind = api == Api::kMpi ? Kind::kCallBegin : Kind::kOsCall;
      item.label = recording_.Intern({.name = Name(event.name), .api = api});
    } else {
      return false;
    }
    return true;
  }

  void ReadAnnotation(const ChromeEvent& event, Item& item) {
    Label label{.name = Name(TakeTorchSuffixes(event.name, item)),
                .domain = Name(event["domain"].text),
                .category_name = Name(event["category_name"].text),
                .category = static_cast<uint32_t>(event["category"].NumberOr(0))};
    constexpr uint32_t kOpaque = 0xFF000000;
    if (event["color"]) label.color = kOpaque | NumberAfter("#", event["color"].text, 16);
    if (const std::string_view payload = event["payload"].text; !payload.empty()) {
      using enum format::PayloadType;
      double real = 0;
      std::from_chars(payload.begin(), payload.end(), real);
      label.payload_type = payload.find_first_not_of("-0123456789") != payload.npos ? kDouble
                           : payload[0] == '-'                                      ? kSigned
                                                                                    : kUnsigned;
      item.Set(Field::kPayload, label.payload_type == kDouble ? std::bit_cast<int64_t>(real)
                                                              : event["payload"].NumberOr(0));
    }
    item.kind = event.phase == "i" ? Kind::kMark : Kind::kRangePush;
    item.label = recording_.Intern(label);
    if (!event["transfer"]) return;
    const ExportedTransfer transfer = TransferOf(event.name, *event.args);
    DescribedTransfer described{label.name, transfer.communicator, transfer.members,
                                static_cast<uint64_t>(transfer.bytes.value_or(0))};
    if (transfer.peer && transfer.kind != "collective")
      described.peer = static_cast<Rank>(*transfer.peer);
    described.number = transfer.number;
    item.transfer = recording_.Describe(described);
  }

  static ExportedTransfer TransferOf(std::string_view call, const Json& args) {
    const std::string_view communicator = args["communicator"].text;
    return {.call = call,
            .kind = args["transfer"].text,
            .communicator = communicator == "world"
                                ? CommunicatorId::kWorld
                                : CommunicatorId{NumberAfter("0x", communicator, 16)},
            .members = static_cast<uint32_t>(args["communicator_size"].NumberOr(0)),
            .bytes = args["bytes"].Number(),
            .peer = (args["root"] ? args["root"] : args["peer"]).Number(),
            .tag = args["tag"].Number(),
            .number = args["number"].Number()};
  }

  // The export does not say whose code a frame is. Only the site's is made the user's.
  StackRef StackOf(std::string_view folded, std::string_view site) {
    const uint64_t key = Hash(Hash(folded), Hash(site));
    if (const uint32_t known = stacks_.At(key)) return StackRef{known};
    const SourceFrame place = FrameDescribed(site);
    std::vector<SourceFrame> frames;  // Without the last, which is the call.
    for (size_t end = 0; (end = folded.find(';')) != folded.npos; folded.remove_prefix(end + 1)) {
      frames.push_back(FrameDescribed(folded.substr(0, end)));
    }
    auto own = std::find_if(frames.rbegin(), frames.rend(), [&](const SourceFrame& frame) {
      return frame.function == place.function && (frame.line == 0 || frame.line == place.line);
    });
    if (own == frames.rend()) own = (frames.push_back(place), frames.rbegin());
    Stacks& stacks = recording_.stacks;
    StackRef stack{};
    for (const SourceFrame& frame : frames) {
      const bool is_site = &frame == &*own, is_python = frame.file.View().ends_with(".py");
      SourceFrame source = is_site ? place : frame;
      if (is_python && !is_site)
        source.file = Name(".../site-packages/" + std::string(frame.file.View()));
      const std::string_view module = is_python ? source.file.View()
                                      : is_site ? "program"
                                                : "/lib/other";
      stack = stacks.Add(stack, stacks.OfExport(module, source));
    }
    stacks_.At(key) = Raw(stack);
    return stack;
  }

  // export/timeline/tracks.cc makes these names.
  void AddMetadata(const ChromeEvent& event) {
    const std::string_view name = event["name"].text;
    const bool is_thread = event.name == "thread_name" && name.starts_with("thread ");
    if (event.name != "process_name" && !is_thread) return;
    // "rank 3 app (pid 12 on host)", or "rank 3 GPU 0 (A100) of app (pid 12 on host)".
    const std::string_view owner = name.substr(name.find(' ', name.find(' ') + 1) + 1);
    const bool is_process = !is_thread && !owner.starts_with("GPU ");
    if (recording_.ProcessCount() == 0 || (is_process && std::exchange(is_named_, true)))
      NextProcess();
    is_named_ = true;
    if (is_thread) {
      const auto tid = static_cast<Tid>(NumberAfter("thread ", name.substr(0, name.find(' ', 7))));
      recording_[process_].lanes[static_cast<Tid>(event.tid->NumberOr(0))] = {
          tid, name.substr(name.rfind(')') + 1).find("start/end ranges") != name.npos};
      if (!InParentheses(name).empty()) {
        recording_.Define(process_, Kind::kThreadName, {.name = Name(InParentheses(name))}, tid);
      }
    } else if (is_process) {
      Process& process = recording_[process_].process;
      process.rank =
          static_cast<Rank>(NumberAfter("rank ", name.substr(0, name.size() - owner.size())));
      process.pid = static_cast<Pid>(NumberAfter("(pid ", owner));
      process.command = process.program = owner.substr(0, owner.rfind(" (pid "));
      if (const size_t on = owner.rfind(" on "); on != owner.npos && owner.ends_with(')')) {
        process.host = owner.substr(on + 4, owner.size() - on - 5);
      }
      process.token = NumberAfter("0x", event["token"].text, 16);
    } else {
      const std::string_view gpu = owner.substr(0, owner.rfind(" of "));
      const auto device = static_cast<DeviceId>(NumberAfter("GPU ", gpu.substr(0, gpu.find('('))));
      recording_.Define(process_, Kind::kDevice,
                        {.name = Name(InParentheses(gpu)), .device = device});
    }
  }

  Recording& recording_;
  std::string run_;
  uint32_t process_ = 0;
  bool is_named_ = true;  // So the next event is of the next process.
  format::IndexMap stacks_;
};

}  // namespace

std::unique_ptr<ChromeTraceReader> MakeChromeExportReader(Recording& recording) {
  return std::make_unique<ChromeExportReader>(recording);
}

}  // namespace gpuprof::foreign
