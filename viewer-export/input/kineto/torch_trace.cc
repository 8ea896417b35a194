// The traces of torch.profiler, which Kineto writes. See docs/reference/importing.md.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/input/foreign/hash.h"
#include "viewer-export/input/kineto/events.h"
#include "viewer-export/input/kineto/readers.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof::foreign {
namespace {

using format::Field;
using format::Kind;
using format::SyncField;

constexpr uint32_t kFirstNamedTid = 2'000'000'000;  // For a thread whose id is no number.

// By PyTorch's name for a type, or C++'s. 0 if it is unknown.
uint64_t ElementBytes(std::string_view type) {
  constexpr std::pair<std::string_view, uint64_t> kSizes[] = {
      {"ComplexDouble", 16}, {"ComplexFloat", 8}, {"ComplexHalf", 4}, {"Float8", 1}, {"Float4", 1},
      {"Float16", 2},        {"Half", 2},         {"ouble", 8},       {"ong", 8},    {"loat", 4},
      {"hort", 2},           {"Int16", 2},        {"Int64", 8},       {"Int", 4},    {"int", 4},
      {"Byte", 1},           {"har", 1},          {"ool", 1}};
  for (const auto& [part, bytes] : kSizes) {
    if (type.find(part) != type.npos) return bytes;
  }
  return 0;
}

// The rank of the job that has this place in a list such as "[0, 2, 4]", unless that is shortened.
std::optional<Rank> RankInGroup(std::string_view ranks, int64_t place) {
  if (place < 0 || ranks.find("...") != ranks.npos) return std::nullopt;
  for (size_t at = 0; (at = ranks.find_first_of("0123456789", at)) != ranks.npos; --place) {
    const size_t end = std::min(ranks.find_first_not_of("0123456789", at), ranks.size());
    if (place == 0) return static_cast<Rank>(Json{.text = ranks.substr(at, end - at)}.NumberOr(0));
    at = end;
  }
  return std::nullopt;
}

// The least and the greatest of the numbers that were added, or 0.
struct NumberSpan {
  uint64_t first = 0, last = 0;

  void Add(uint64_t number) {
    if (number != 0 && (first == 0 || number < first)) first = number;
    last = std::max(last, number);
  }
};

class TorchTraceReader final : public ChromeTraceReader {
 public:
  explicit TorchTraceReader(Recording& recording) : recording_(recording) {}

  const char* OnEvent(const Json& json) override {
    const ChromeEvent event(json);
    // Flows repeat what correlation ids and sequence numbers say, and are often unpaired.
    if (event.phase == "s" || event.phase == "f" || event.phase == "t") return nullptr;
    if (event.phase == "M") return AddMetadata(event), nullptr;
    if (event.phase.empty()) return "and has no \"ph\"";
    const bool is_memory = event.name == "[memory]";
    if (event.phase != "X" && !is_memory) return LeaveOut(event), nullptr;
    std::optional<Item> item = event.Timed();
    if (!item)
      return event.category == "Trace" || event.category == "gpu_user_annotation" ? nullptr
                                                                                  : kNoUsableTimes;

    if (is_memory) {
      ReadMemoryChange(event, recording_, *item);
      if (item->Get(Field::kBytes) != 0) AddToThread(event, *item);
    } else if (event.category == "python_function") {
      AddPythonCall(event, *item);
    } else if (event.category == "cpu_op" || event.category == "Operator") {
      AddOperator(event, *item);
    } else if (ReadGpuCall(event, recording_, *item)) {
      calls_.Add(Raw(item->Correlation()));
      AddToThread(event, *item);
    } else if (ReadGpuOperation(event, recording_, *item)) {
      AddGpuOperation(event, *item);
    } else if (event.category == "user_annotation") {
      AddAnnotation(event, *item);
    } else if (event.category == "cuda_sync") {
      AddSynchronisation(event, *item);
    } else {
      LeaveOut(event);
    }
    return nullptr;
  }

  void OnMember(std::string_view key, const Json& value) override {
    if (key == "baseTimeNanoseconds") {
      recording_.epoch = std::clamp(value.NumberOr(0), -kLatestTime, kLatestTime);
    } else if (key == "host_name") {
      host_ = value.text;
    } else if (key == "distributedInfo") {
      const int64_t rank = value["rank"].NumberOr(-1);
      if (rank >= 0 && rank < INT32_MAX) recording_.stated_rank = static_cast<Rank>(rank);
      recording_.stated_world_size =
          std::clamp<int64_t>(value["world_size"].NumberOr(0), 0, INT32_MAX);
    } else if (key == "deviceProperties") {
      for (const Json& device : value) {
        devices_.push_back({.name = Name(device["name"].text),
                            .device = static_cast<DeviceId>(device["id"].NumberOr(0))});
      }
    }
  }

  void Finish() override {
    AddThoseAtZero();
    if (recording_.ProcessCount() == 0) pids_[""] = recording_.ProcessIndex("");
    const NumberSpan progress = steps_.last != 0 ? steps_ : calls_;
    for (const auto& [pid, index] : pids_) {
      Process& process = recording_[index].process;
      process.pid = static_cast<Pid>(Json{.text = pid}.NumberOr(index));
      process.host = host_;
      process.command = process.program = process_names_[pid];
      process.first_progress = progress.first;
      process.last_progress = progress.last;
      for (const Label& device : devices_) recording_.Define(index, Kind::kDevice, device);
      for (const auto& [tid, name] : thread_names_[pid]) {
        recording_.Define(index, Kind::kThreadName, {.name = name}, tid);
      }
    }
  }

 private:
  Tid TidOf(const ChromeEvent& event) {
    if (const auto number = event.tid->Number()) return static_cast<Tid>(*number);
    const auto next = static_cast<Tid>(kFirstNamedTid + named_tids_.size());
    const Name name(event.tid->text);
    const Tid tid = named_tids_.try_emplace(name, next).first->second;
    if (tid == next) thread_names_[std::string(event.pid->text)].try_emplace(tid, name);
    return tid;
  }

  void AddToThread(const ChromeEvent& event, Item& item) {
    if (pids_.empty() || event.pid->text != latest_pid_) {
      latest_pid_ = event.pid->text;
      latest_process_ = pids_[latest_pid_] = recording_.ProcessIndex(latest_pid_);
    }
    item.process = latest_process_;
    item.tid = TidOf(event);
    earliest_ = std::min(earliest_, item.start);
    recording_.Add(item);
  }

  // A name may come for a GPU as well, which has a pid too, and so it makes no process.
  void AddMetadata(const ChromeEvent& event) {
    const std::string pid(event.pid->text);
    const std::string_view name = event["name"].text;
    if (event.name == "process_name") process_names_[pid] = name;
    if (event.name != "thread_name" || name.starts_with("stream ")) return;
    const Tid tid = TidOf(event);
    thread_names_[pid][tid] = Name(name.starts_with("thread ") ? InParentheses(name) : name);
  }

  void LeaveOut(const ChromeEvent& event) {
    // These mark the profiler's own window, or show again what we work out ourselves.
    if (event.category == "Trace" || event.category == "gpu_user_annotation" ||
        event.name.starts_with("Iteration Start") || event.name == "Record Window End") {
      return;
    }
    const bool is_one_off = event.phase == "i" || event.category.empty();
    recording_.LeaveOut(fmt::format("\"{}\" events", is_one_off ? event.name : event.category));
  }

  void AddPythonCall(const ChromeEvent& event, Item& item) {
    if (!std::exchange(has_python_, true)) {
      recording_.LeaveOut("the durations of Python's calls (their stacks are kept)");
    }
    item.frame = recording_.stacks.OfTorch(event.name);
    if (item.frame != FrameRef::kNone) AddToThread(event, item);
  }

  void NoteStep(std::string_view name) {
    constexpr std::string_view kStep = "ProfilerStep#";
    if (name.starts_with(kStep))
      steps_.Add(Json{.text = name.substr(kStep.size())}.NumberOr(0) + 1ULL);
  }

  void AddOperator(const ChromeEvent& event, Item& item) {
    ReadOperator(event, format::Scope::kOperator, recording_, item);
    NoteStep(event.name);
    if (const int64_t number = event["Sequence number"].NumberOr(-1); number >= 0) {
      item.Set(Field::kSeq, number);
      item.pass =
          event["Fwd thread id"].NumberOr(0) != 0 ? Item::Pass::kBackward : Item::Pass::kForward;
    }
    if (event.name == "record_param_comms") item.transfer = TransferOf(event);
    if (const std::string_view stack = event["Call stack"].text; !stack.empty()) {
      item.stack = StackOf(stack);
    }
    AddToThread(event, item);
  }

  // Innermost first, with a semicolon between the frames.
  StackRef StackOf(std::string_view text) {
    const uint64_t key = Hash(text);
    if (const uint32_t known = call_stacks_.At(key)) return StackRef{known};
    StackRef stack{};
    while (!text.empty()) {
      const size_t start = text.rfind(';') + 1;
      stack = recording_.stacks.Add(stack, recording_.stacks.OfTorch(text.substr(start)));
      text = text.substr(0, start == 0 ? 0 : start - 1);
    }
    call_stacks_.At(key) = Raw(stack);
    return stack;
  }

  void AddAnnotation(const ChromeEvent& event, Item& item) {
    NoteStep(event.name);
    Item call = item;
    item.kind = Kind::kRangePush;
    item.label = recording_.Intern({.name = Name(TakeTorchSuffixes(event.name, item))});
    AddToThread(event, item);

    // Gloo's range lasts until its collective is done, as a blocking call of MPI's does.
    const NcclFunction* function =
        event.name.starts_with("gloo:") ? NcclFunctionIn(event.name) : nullptr;
    if (function == nullptr || function->type < format::TransferType::kCollective) return;
    Item transfer = call;
    call.kind = Kind::kCallBegin;
    call.label = recording_.Intern({.name = Name(event.name), .api = format::Api::kMpi});
    AddToThread(event, call);
    transfer.kind = Kind::kTransferStart;
    transfer.label = recording_.Intern({.transfer = function->type,
                                        .communicator = kGlooCommunicator,
                                        .blocking = true,
                                        .unnumbered = true});
    AddToThread(event, transfer.Set(Field::kBytes, FirstTensorBytes(event)));
  }

  static uint64_t FirstTensorBytes(const ChromeEvent& event) {
    const Json &shapes = event["Input Dims"], &types = event["Input type"];
    if (shapes.size == 1 || types.size == 1) return 0;
    uint64_t bytes = ElementBytes((*types.begin()).text);
    for (const Json& size : *shapes.begin()) bytes *= size.NumberOr(0);
    return bytes;
  }

  TransferRef TransferOf(const ChromeEvent& event) {
    const std::string_view name = event["Collective name"].text;
    const NcclFunction* function = NcclFunctionIn(name);
    if (function == nullptr) return TransferRef::kNone;
    const std::string_view group = event["Process Group Name"].text;
    const std::string_view ranks = event["Process Group Ranks"].text;
    DescribedTransfer transfer{.name = Name(name),
                               .members = static_cast<uint32_t>(event["Group size"].NumberOr(0))};
    // Older files do not name the group, whose size then tells most of them apart.
    transfer.communicator =
        event["Process Group Description"].text == "default_pg"
            ? CommunicatorId::kWorld
            : CommunicatorId{Hash(Hash(group), Hash(ranks), transfer.members) >> 32 | 1ULL << 32};
    // As NCCL counts, it is one rank's share that is gathered or scattered.
    const bool counts_output =
        function->name == "ncclReduceScatter" || event["In msg nelems"].NumberOr(0) == 0;
    const int64_t elements = event[counts_output ? "Out msg nelems" : "In msg nelems"].NumberOr(0);
    transfer.bytes = std::max<int64_t>(elements, 0) * ElementBytes(event["dtype"].text);
    const bool is_send = function->type == format::TransferType::kSend;
    transfer.peer = RankInGroup(ranks, event[is_send ? "Dst Rank" : "Src Rank"].NumberOr(-1));
    if (const int64_t number = event["Seq"].NumberOr(-1); number >= 0) transfer.number = number;
    return recording_.Describe(transfer);
  }

  void AddGpuOperation(const ChromeEvent& event, Item& item) {
    if (item.kind == Kind::kKernel && IsNcclKernel(event.name)) item.transfer = TransferOf(event);
    item.process = latest_process_;
    if (item.start == 0) return at_zero_.Add(item);
    earliest_ = std::min(earliest_, item.start);
    recording_.AddUnplaced(item);
  }

  // Kineto gives the time 0 to an operation that CUPTI did not time. In a file whose times count
  // from its own start, that is a real time.
  void AddThoseAtZero() {
    constexpr int64_t kLongestPause = 60'000'000'000;
    uint64_t untimed = 0;
    at_zero_.Drain([&](const Item& item) {
      if (earliest_ > kLongestPause && earliest_ != INT64_MAX) return void(++untimed);
      recording_.AddUnplaced(item);
    });
    if (untimed == 0) return;
    recording_.ReportLoss(fmt::format("{}: GPU operations left out because their time is 0: {}",
                                      recording_.Path(), untimed));
  }

  // A wait for an event also tells which call recorded that, and on which stream. -1 is unknown.
  void AddSynchronisation(const ChromeEvent& event, const Item& timed) {
    const auto id = [&](std::string_view key) -> std::optional<int64_t> {
      const int64_t number = event[key].NumberOr(-1);
      return number >= 0 && number != UINT32_MAX ? std::optional(number) : std::nullopt;
    };
    const auto add = [&](Kind kind, std::string_view call, std::string_view stream,
                         std::optional<int64_t> handle) {
      Label label{.context = static_cast<uint32_t>(id("context").value_or(0))};
      if (const auto number = id(stream)) label.stream = static_cast<StreamId>(*number);
      Item item{timed.start, timed.start, latest_process_};
      item.kind = kind;
      item.label = recording_.Intern(label);
      item.Set(SyncField::kCall, id(call).value_or(0)).SetIf(SyncField::kEvent, handle);
      recording_.AddUnplaced(item);
    };
    constexpr std::string_view kRecord = "wait_on_cuda_event_record_corr_id";
    std::optional<int64_t> handle;
    if (id(kRecord) && id("wait_on_stream")) {
      handle = id("wait_on_cuda_event_id").value_or(id(kRecord).value_or(0)) + 1;
      add(Kind::kEventRecord, kRecord, "wait_on_stream", handle);
    }
    const std::string_view kind =
        event["cuda_sync_kind"] ? event["cuda_sync_kind"].text : event.name;
    if (kind == "Stream Wait Event")
      add(Kind::kStreamWaitsForEvent, "correlation", "stream", handle);
    if (kind == "Event Sync") add(Kind::kThreadWaitedForEvent, "correlation", "stream", handle);
    if (kind == "Stream Sync") add(Kind::kThreadWaitedForStream, "correlation", "stream", {});
    if (kind == "Context Sync") add(Kind::kThreadWaitedForContext, "correlation", "stream", {});
  }

  struct Unordered {
    bool operator()(const Item& /*a*/, const Item& /*b*/) const { return false; }
  };

  Recording& recording_;
  std::map<std::string, uint32_t> pids_;  // Those that have events on the host.
  std::string latest_pid_;
  uint32_t latest_process_ = 0;
  std::map<std::string, std::string> process_names_;
  std::map<std::string, std::map<Tid, Name>> thread_names_;
  std::unordered_map<Name, Tid> named_tids_;
  format::IndexMap call_stacks_;
  std::vector<Label> devices_;
  std::string host_;
  NumberSpan steps_, calls_;
  int64_t earliest_ = INT64_MAX;
  Sorter<Item, Unordered> at_zero_;
  bool has_python_ = false;
};

}  // namespace

std::unique_ptr<ChromeTraceReader> MakeTorchTraceReader(Recording& recording) {
  return std::make_unique<TorchTraceReader>(recording);
}

}  // namespace gpuprof::foreign
