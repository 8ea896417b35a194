// What an importer reads from another tool's file, in any order, before it becomes our traces.
//
//   kineto/, nsight/ ──Items──▶ Recording ──sorted──▶ ThreadSweep ──events──▶ TraceWriter
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/input/foreign/stacks.h"
#include "viewer-export/model/counter_families.h"
#include "viewer-export/model/label.h"
#include "viewer-export/model/trace.h"

namespace gpuprof::foreign {

enum class LabelRef : uint32_t { kNone = 0 };
enum class TransferRef : uint32_t { kNone = 0 };

// Times beyond this, either way, are damage. It is 73 years.
inline constexpr int64_t kLatestTime = int64_t{1} << 61;
inline constexpr int64_t kNeverEnds = INT64_MAX;

// An event as in trace.proto, but that a begin also stands for its end, and that a call of Python's
// has the kind kNone. Times are nanoseconds after the recording's epoch.
struct Item {
  // How PyTorch's operators of the two passes refer to each other, by the number in SEQ.
  enum class Pass : uint8_t { kNone, kForward, kBackward };
  static constexpr size_t kMostFields = 5;

  int64_t start = 0, end = 0;
  uint32_t process = 0;
  Tid tid{};
  LabelRef label{};
  StackRef stack{};  // If the file gives it one of its own.
  FrameRef frame{};  // Of a call of Python's.
  TransferRef transfer{};
  format::Kind kind{};
  Pass pass{};
  uint8_t field_count = 0;
  std::array<uint8_t, kMostFields> fields{};
  std::array<uint64_t, kMostFields> values{};

  Item& Set(format::AnyField auto field, uint64_t value) {
    fields.at(field_count) = Raw(field);
    values.at(field_count++) = value;
    return *this;
  }
  Item& SetIf(format::AnyField auto field, std::optional<int64_t> value) {
    return value ? Set(field, *value) : *this;
  }
  uint64_t Get(format::AnyField auto field) const {  // 0 if it is absent.
    for (size_t i = 0; i < field_count; ++i) {
      if (fields[i] == Raw(field)) return values[i];
    }
    return 0;
  }
  CorrelationId Correlation() const { return CorrelationId{Get(format::Field::kId)}; }
};

// What a file says about a call of NCCL's, on its range, its operator or its kernel.
struct DescribedTransfer {
  Name name;  // In any tool's spelling.
  CommunicatorId communicator{};
  uint32_t members = 0;
  uint64_t bytes = 0;
  std::optional<Rank> peer;
  std::optional<uint64_t> number;
};

struct RecordedProcess {
  // What a track of our own timelines stands for.
  struct Lane {
    Tid tid;
    bool has_started_ranges;
  };

  Process process;  // The importer fills in what the file tells.
  bool has_rank = false;
  std::map<Tid, Lane> lanes;
  std::vector<Item> definitions;  // Names and the like, whose times do not count.
  // Events that lie inside the call that has this id. The kernels of NCCL's are among them.
  std::multimap<CorrelationId, Item> inside_calls;

  // The Recording keeps these up to date.
  int64_t first = INT64_MAX, last = INT64_MIN;
  uint64_t hash = 0;
  std::set<DeviceId> devices;  // Those that it worked on.
  bool calls_mpi = false;
};

class Recording {
 public:
  Recording(std::string path, format::Importer its_importer)
      : importer(its_importer), path_(std::move(path)) {}

  const std::string& Path() const { return path_; }

  // The index of the process that the file knows by `key`. Throws Error if there are too many.
  uint32_t ProcessIndex(std::string_view key);
  RecordedProcess& operator[](uint32_t index) { return processes_[index]; }
  uint32_t ProcessCount() const { return processes_.size(); }

  LabelRef Intern(const Label& label);
  const Label& operator[](LabelRef label) const { return labels_[Raw(label)]; }
  TransferRef Describe(const DescribedTransfer& transfer);
  const DescribedTransfer& operator[](TransferRef ref) const { return transfers_[Raw(ref)]; }

  void Add(const Item& item);
  // For a GPU operation or a synchronisation whose process the file does not name. It goes to one
  // that has a call of its id, and among several to `item.process`.
  void AddUnplaced(const Item& item) { unplaced_.Add(item); }
  void Define(uint32_t process, format::Kind kind, const Label& label, Tid tid = {});

  // Each trace of the file gets these. The first is for `what` that we cannot show.
  void LeaveOut(std::string_view what);
  void Remark(const std::string& text);
  void ReportLoss(const std::string& text) { losses_.push_back(text); }

  // A trace for each process that has events. Throws Error if none has.
  std::vector<Trace> Finish() &&;

  format::Importer importer;
  int64_t epoch = 0;  // On the wall clock.
  // These two are of the file as a whole, and so hold only if one process in it does the work.
  std::optional<Rank> stated_rank;
  uint32_t stated_world_size = 0;
  bool is_cut_short = false;
  Stacks stacks;
  CounterFamilies range_names;  // For the ranges that stand in for stacks.

 private:
  struct InTime {
    bool operator()(const Item& a, const Item& b) const;
  };
  struct ByCorrelation {
    bool operator()(const Item& a, const Item& b) const {
      return a.Correlation() < b.Correlation();
    }
  };
  struct CallId {
    CorrelationId correlation;
    uint64_t process;

    bool operator<(const CallId& other) const { return correlation < other.correlation; }
  };
  struct LabelHash {
    size_t operator()(const Label& label) const;
  };

  void Place();
  void Identify();
  Trace Write(uint32_t index);

  std::string path_;
  std::deque<RecordedProcess> processes_;
  std::map<std::string, uint32_t, std::less<>> process_indexes_;
  std::deque<Label> labels_{1};
  std::unordered_map<Label, LabelRef, LabelHash> label_refs_{{Label(), LabelRef::kNone}};
  std::deque<DescribedTransfer> transfers_{1};
  Sorter<Item, InTime> items_;
  Sorter<Item, ByCorrelation> unplaced_;
  Sorter<CallId> call_ids_;
  std::set<std::string, std::less<>> left_out_;
  std::vector<std::string> remarks_, losses_;
};

}  // namespace gpuprof::foreign
