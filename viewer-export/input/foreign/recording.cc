#include "viewer-export/input/foreign/recording.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "viewer-export/base/error.h"
#include "viewer-export/input/foreign/hash.h"
#include "viewer-export/input/foreign/imported_runs.h"
#include "viewer-export/input/foreign/thread_sweep.h"
#include "viewer-export/input/gprof/source.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof::foreign {
namespace {

using format::Kind;
using format::RankSource;

constexpr size_t kMostProcesses = 1 << 16;
constexpr size_t kMostRemarks = 60, kMostLeftOut = 24, kLongestLeftOut = 80;

// Of two items with the same times, the one with the lower level holds the other. A transfer has
// its call's, so that it stays behind it.
int LevelOf(Kind kind) {
  if (kind == Kind::kNone) return 0;
  if (kind == Kind::kRangePush || kind == Kind::kRangeStart) return 1;
  return kind == Kind::kOperatorBegin ? 2 : 3;
}

bool IsWorker(const RecordedProcess& one) { return !one.devices.empty() || one.calls_mpi; }
bool HasEvents(const RecordedProcess& one) { return one.first <= one.last; }

}  // namespace

bool Recording::InTime::operator()(const Item& a, const Item& b) const {
  if (a.process != b.process) return a.process < b.process;
  if (a.start != b.start) return a.start < b.start;
  return a.end != b.end ? a.end > b.end : LevelOf(a.kind) < LevelOf(b.kind);
}

size_t Recording::LabelHash::operator()(const Label& label) const {
  return Hash(label.name.Id() ^ label.input_shapes.Id() << 16 ^ label.domain.Id() << 24,
              uint64_t{label.grid[0]} << 32 ^ label.grid[1] << 16 ^ label.grid[2] ^
                  uint64_t{Raw(label.StreamOrDefault())} << 48,
              Raw(label.communicator) + label.color.value_or(0) + label.category + label.context +
                  Raw(label.device) + label.block[0] + label.dynamic_shared_bytes);
}

uint32_t Recording::ProcessIndex(std::string_view key) {
  if (const auto found = process_indexes_.find(key); found != process_indexes_.end()) {
    return found->second;
  }
  if (processes_.size() == kMostProcesses) {
    throw Error(fmt::format("{} has over {} processes, which is the limit for one file", path_,
                            kMostProcesses));
  }
  processes_.emplace_back();
  return process_indexes_[std::string(key)] = processes_.size() - 1;
}

LabelRef Recording::Intern(const Label& label) {
  const auto [found, is_new] =
      label_refs_.try_emplace(label, static_cast<LabelRef>(labels_.size()));
  if (is_new) labels_.push_back(label);
  return found->second;
}

TransferRef Recording::Describe(const DescribedTransfer& transfer) {
  transfers_.push_back(transfer);
  return static_cast<TransferRef>(transfers_.size() - 1);
}

void Recording::Add(const Item& item) {
  RecordedProcess& owner = processes_[item.process];
  owner.first = std::min(owner.first, item.start);
  owner.last = std::max(owner.last, item.end == kNeverEnds ? item.start : item.end);
  // A sum does not depend on the order in which the file has its events.
  owner.hash += Hash(Raw(item.kind), static_cast<uint64_t>(item.end) - item.start);
  const Label& label = (*this)[item.label];
  if (item.kind == Kind::kCallBegin) {
    owner.calls_mpi |= label.api == format::Api::kMpi;
    if (item.Correlation() != CorrelationId::kNone) {
      call_ids_.Add({item.Correlation(), item.process});
    }
  } else if (item.kind == Kind::kRangePush || item.kind == Kind::kRangeStart ||
             label.scope == format::Scope::kUserRange) {
    if (item.Get(format::Field::kOpId) == 0) range_names.Add(label.name, item.tid);
  } else if (IsGpuOperation(item.kind)) {
    owner.devices.insert(label.device);
    if (item.kind == Kind::kKernel && IsNcclKernel(label.name.View())) {
      owner.inside_calls.emplace(item.Correlation(), item);
    }
  }
  items_.Add(item);
}

void Recording::Define(uint32_t process, Kind kind, const Label& label, Tid tid) {
  Item item{.process = process, .tid = tid, .label = Intern(label), .kind = kind};
  if (kind == Kind::kThreadAlias) item.Set(format::Field::kId, Raw(tid));
  processes_[process].definitions.push_back(item);
}

void Recording::LeaveOut(std::string_view what) {
  what = what.substr(0, kLongestLeftOut);
  if (left_out_.contains(what)) return;
  left_out_.emplace(left_out_.size() < kMostLeftOut ? what : "others");
}

void Recording::Remark(const std::string& text) {
  if (remarks_.size() < kMostRemarks) remarks_.push_back(text);
}

void Recording::Place() {
  if (processes_.empty()) ProcessIndex("");
  const bool has_choice = processes_.size() > 1;
  if (has_choice) call_ids_.Sort();
  std::set<uint32_t> callers;
  std::optional<CorrelationId> callers_of;
  unplaced_.Drain([&](Item item) {
    const CorrelationId id = item.Correlation();
    if (has_choice && std::exchange(callers_of, id) != id) {
      callers.clear();
      for (; call_ids_.Front() != nullptr && call_ids_.Front()->correlation <= id;
           call_ids_.Pop()) {
        if (call_ids_.Front()->correlation == id) callers.insert(call_ids_.Front()->process);
      }
    }
    if (!callers.empty() && !callers.contains(item.process)) item.process = *callers.begin();
    Add(item);
  });
}

// Fills in what follows from the file as a whole. imported_runs.cc does what needs all files.
void Recording::Identify() {
  const std::string file_name = std::filesystem::path(path_).filename();
  std::vector<RecordedProcess*> all;
  uint64_t file_hash = 0;
  for (RecordedProcess& one : processes_) {
    if (!HasEvents(one)) continue;
    all.push_back(&one);
    Process& process = one.process;
    process.importer = importer;
    process.source_file = file_name;
    if (process.command.empty()) process.command = process.program = file_name;
    process.wall_offset = -kHostTimeBias;
    process.started_at = process.window_start = ToHostTime(epoch, one.first);
    if (process.token == 0) {
      const Rank rank = stated_rank.value_or(process.rank);
      process.token =
          Hash(one.hash, Raw(process.started_at), uint64_t{Raw(rank)} << 32 | Raw(process.pid));
    }
    file_hash += process.token;
  }

  std::ranges::stable_sort(all, {}, [](const RecordedProcess* one) {
    return std::tuple(!IsWorker(*one), one->devices, one->process.pid);
  });
  const size_t workers = std::ranges::count_if(all, [](auto* one) { return IsWorker(*one); });
  const bool states_ranks = std::ranges::any_of(all, &RecordedProcess::has_rank);
  const std::optional<Rank> of_file = stated_rank ? stated_rank : RankInName(file_name);
  const bool is_named = of_file && workers <= 1;
  for (size_t i = 0; i < all.size(); ++i) {
    Process& process = all[i]->process;
    process.lineage = fmt::format("{:016x}", file_hash);
    if (all[i]->has_rank) continue;
    if (workers <= 1) process.world_size = stated_world_size;
    process.rank = is_named ? of_file.value_or(Rank{}) : static_cast<Rank>(i);
    process.rank_source = states_ranks || i >= std::max<size_t>(workers, 1) ? RankSource::kHelper
                          : !is_named                                       ? RankSource::kOrder
                          : stated_rank                                     ? RankSource::kStated
                                                                            : RankSource::kFileName;
  }
}

Trace Recording::Write(uint32_t index) {
  RecordedProcess& recorded = processes_[index];
  ScratchBytes bytes;
  const std::unique_ptr<Output> output = bytes.AsOutput();
  TraceWriter writer(*output, recorded.process);
  for (const std::string& remark : remarks_) writer.AddRemark(remark);
  for (const std::string& loss : losses_) writer.AddNotice(loss);

  ThreadSweep sweep(*this, recorded, writer);
  for (; items_.Front() != nullptr && items_.Front()->process == index; items_.Pop()) {
    sweep.Add(*items_.Front());
  }
  sweep.Finish();
  writer.Finish(is_cut_short ? format::Ending::kLimit : format::Ending::kExit,
                ToHostTime(epoch, recorded.last));
  return OpenScratchTrace(path_, std::move(bytes));
}

std::vector<Trace> Recording::Finish() && {
  range_names.Finish();
  Place();
  std::string left_out;
  for (const std::string& what : left_out_) left_out += (left_out.empty() ? "" : ", ") + what;
  if (std::ranges::none_of(processes_, HasEvents)) {
    if (!losses_.empty()) throw Error(losses_.front() + "; it holds no event that can be read");
    throw Error(
        left_out.empty()
            ? path_ + " holds no events; check what the profiler was asked to record"
            : fmt::format("{} holds nothing that gpuprof can show, only {}", path_, left_out));
  }
  if (!left_out.empty()) Remark("left out, since no report shows them: " + left_out);
  Identify();
  items_.Sort();
  std::vector<Trace> traces;
  while (items_.Front() != nullptr) traces.push_back(Write(items_.Front()->process));
  return traces;
}

}  // namespace gpuprof::foreign
