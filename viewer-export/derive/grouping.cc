#include "viewer-export/derive/grouping.h"

#include <algorithm>

#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {
namespace {

// In the order of RowKey::numbers.
constexpr Column kNumberColumns[] = {
    {"rank", Unit::kNumber},
    {"process", Unit::kNumber},
    {"thread", Unit::kNumber, 0, true},
    {"device", Unit::kNumber},
    {"stream", Unit::kNumber, 0, true},
    {"size", Unit::kBytes, 0, true},
};
constexpr size_t kDevice = 3;

}  // namespace

size_t RowKey::Hash::operator()(const RowKey& key) const {
  // In pairs, so that few multiplications wait for each other.
  const auto mix = [](uint64_t a, uint64_t b) { return a * 1'000'003 + b; };
  const auto& [rank, process, thread, device, stream, size] = key.numbers;
  return mix(key.own[0].Id(), key.own[1].Id()) * 0x9E3779B97F4A7C15 +
         mix(key.site.Id(), key.stack.Id()) * 0xBF58476D1CE4E5B9 +
         mix(rank, process) * 0x94D049BB133111EB +
         mix(thread, device + key.gpu_id.Id()) * 0xD6E8FEB86659FD93 +
         mix(stream, size) * 0xA0761D6478BD642F + mix(key.launch_site.Id(), key.shape.Id());
}

Grouping::Grouping(const ReportOptions& options, std::vector<Column> own_columns)
    : options_(options),
      own_columns_(std::move(own_columns)),
      uses_number_{options.by_rank,   options.by_process, options.by_thread,
                   options.by_device, options.by_stream,  options.by_size},
      no_launch_{Name(kNoLaunchFrame), Name(kNoLaunchFrame)} {
  if (std::ranges::count(own_columns_, "site", &Column::name) != 0) options_.by_site = false;
}

void Grouping::Begin(const TraceContext& trace) {
  trace_ = &trace;
  gpus_ = ProcessGpus(trace);
  places_.clear();
  recent_places_ = {};
}

RowKey Grouping::KeyOf(OwnKey own, const Subject& subject) {
  constexpr uint64_t kNone = RowKey::kNone;
  const Process& process = trace_->file.process;
  const Operation* operation = subject.operation;
  const Label* label = operation != nullptr      ? operation->label
                       : subject.call != nullptr ? subject.call->label
                                                 : nullptr;
  const bool is_transfer = operation != nullptr && operation->kind != format::Kind::kKernel;
  RowKey key{.own = own,
             .numbers = {process.rank, process.pid, subject.tid ? *subject.tid : kNone, kNone,
                         label != nullptr && label->stream ? *label->stream : kNone,
                         is_transfer ? operation->bytes : subject.size.value_or(kNone)}};
  for (size_t i = 0; i < key.numbers.size(); ++i) {
    if (!uses_number_[i]) key.numbers[i] = kNone;
  }
  const auto device = operation != nullptr ? label->device : subject.device;
  if (options_.by_device && device) {
    const Gpu& gpu = gpus_.Of(*device);
    key.numbers[kDevice] = options_.by_process ? *device
                           : options_.by_rank  ? gpu.number_in_rank
                                               : gpu.number_in_job;
    key.gpu_id = gpu.id;
    key.uuid = gpu.uuid;
  }
  if (options_.by_shape) key.shape = subject.shape;
  if (options_.by_site) key.site = PlaceOf(subject).site;
  if (operation != nullptr) key.launch_site = LaunchSiteOf(subject.call);
  if (subject.launch_stack) {
    const Call launch{.label = label, .stack = *subject.launch_stack};
    key.launch_site = LaunchSiteOf(&launch);
  }
  if (options_.stack_depth != 0) key.stack = PlaceOf(subject).stack;
  return key;
}

Name Grouping::LaunchSiteOf(const Call* launch) {
  if (!options_.by_launch_site) return {};
  return (launch != nullptr ? PlaceOf(launch->label, launch->stack) : no_launch_).site;
}

Grouping::Place Grouping::PlaceOf(const Subject& subject) {
  const Origin* origin = subject.operation != nullptr ? subject.operation->origin : nullptr;
  if (origin != nullptr) return PlaceOf(origin->label, origin->stack);
  if (subject.call != nullptr) return PlaceOf(subject.call->label, subject.call->stack);
  if (subject.sampled_stack) return PlaceOf(nullptr, *subject.sampled_stack);
  return subject.operation != nullptr ? no_launch_ : Place();
}

Grouping::Place Grouping::PlaceOf(const Label* call, StackId id) {
  const uint64_t label = call != nullptr ? call->index + 1 : 0;
  const uint64_t key = label << 32 | id;
  auto& recent = recent_places_[(label * 17 + id) % recent_places_.size()];
  if (recent && recent->first == key) return recent->second;
  const auto [found, is_new] = places_.try_emplace(key);
  if (is_new) {
    StackNames& names = trace_->stacks;
    const Stack stack = call != nullptr ? names.OfCall(id, *call) : names.OfSample(id);
    const size_t own_frames = call != nullptr ? 1 : 0;  // A call is not its own site.
    found->second = {Site(stack, own_frames), UserFrames(stack, options_.stack_depth, own_frames)};
  }
  recent = *found;
  return found->second;
}

std::vector<Column> Grouping::Columns() const {
  std::vector<Column> columns;
  for (size_t i = 0; i < uses_number_.size(); ++i) {
    if (uses_number_[i]) columns.push_back(kNumberColumns[i]);
  }
  if (options_.by_device) columns.insert(columns.end(), {kUuidColumn, kGpuIdColumn});
  columns.insert(columns.end(), own_columns_.begin(), own_columns_.end());
  if (options_.by_shape) columns.push_back({"shape", Unit::kText, 0, true});
  if (options_.by_site) columns.push_back({"site", Unit::kCode, 0, true});
  if (options_.by_launch_site) columns.push_back({"launch_site", Unit::kCode, 0, true});
  if (options_.stack_depth != 0) columns.push_back({"stack", Unit::kCode, 0, true});
  return columns;
}

void Grouping::AppendTo(Row& row, const RowKey& key) const {
  for (size_t i = 0; i < uses_number_.size(); ++i) {
    if (uses_number_[i]) row.push_back(key.numbers[i] == RowKey::kNone ? Cell() : key.numbers[i]);
  }
  if (options_.by_device) row.insert(row.end(), {TextCell(key.uuid), TextCell(key.gpu_id)});
  row.insert(row.end(), key.own.begin(), key.own.begin() + own_columns_.size());
  if (options_.by_shape) row.push_back(TextCell(key.shape));
  if (options_.by_site) row.push_back(TextCell(key.site));
  if (options_.by_launch_site) row.push_back(TextCell(key.launch_site));
  if (options_.stack_depth != 0) row.push_back(TextCell(key.stack));
}

}  // namespace gpuprof
