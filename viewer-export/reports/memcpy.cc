#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/reports/common/grouped_report.h"
#include "viewer-export/reports/common/stats.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using format::Direction;
using format::Memory;

struct Copies {
  Stats stats;
  uint64_t bytes = 0;
  uint64_t batched = 0;
  bool are_memsets = false, have_host_memory = false;

  static std::vector<Column> Columns() {
    std::vector<Column> columns = Stats::Columns(
        {Column{"bytes", Unit::kBytes}.Expendable(3),
         {.name = "gb_per_s", .unit = Unit::kRate, .expendable = 1, .heading = "GB/s"},
         Column{"batched", Unit::kNumber}.Expendable(3).HiddenIfBlank()});
    // Ways of copying are compared by their mean and bandwidth, so those stay longest.
    std::ranges::find(columns, "percent", &Column::name)->expendable = 3;
    return columns;
  }
  void Merge(const Copies& other) {
    stats.Merge(other.stats);
    bytes += other.bytes;
    batched += other.batched;
    are_memsets = other.are_memsets;
    have_host_memory = other.have_host_memory;
  }
  uint64_t Weight() const { return stats.Total(); }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    const double rate = stats.Total() == 0 ? 0 : static_cast<double>(bytes) / stats.Total();
    row.insert(row.end(), {bytes, rate, batched});
  }
};

// Of the two ends, the slower kind decides how a copy behaves. Empty if neither is the host's.
std::optional<std::string_view> HostMemory(const Label& label) {
  const auto either_is = [&](Memory memory) {
    return label.source_memory == memory || label.target_memory == memory;
  };
  if (either_is(Memory::kPageable)) return "pageable";
  if (either_is(Memory::kPinned)) return "pinned";
  if (either_is(Memory::kManaged)) return "managed";
  return std::nullopt;
}

std::string_view WithoutHostMemory(const Operation& operation) {
  const Direction direction = operation.label->direction;
  const bool stays_on_devices = operation.kind == format::Kind::kMemset ||
                                direction == Direction::kDeviceToDevice ||
                                direction == Direction::kPeerToPeer;
  return stays_on_devices ? "none" : "unknown";
}

class MemcpyReport : public GroupedReport<Copies> {
 public:
  MemcpyReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options,
                      {{"kind", Unit::kText},
                       {.name = "host_memory", .unit = Unit::kText, .heading = "host"}}) {}

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (operation.kind == format::Kind::kKernel) return;
    const auto host_memory = HostMemory(*operation.label);
    Copies& row = At(
        {Intern(CopyKind(operation)), Intern(host_memory.value_or(WithoutHostMemory(operation)))},
        Subject::Of(operation, launch));
    row.stats.Add(operation.end - operation.start);
    row.bytes += operation.bytes;
    row.batched += operation.copies - 1;
    row.are_memsets = operation.kind == format::Kind::kMemset;
    row.have_host_memory = host_memory.has_value();
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [key, row] : Values()) {
      const auto [kind, host_memory] = key.own;
      std::string words = row.are_memsets ? "memsets" : fmt::format("copies {}", kind.View());
      if (row.have_host_memory) words += fmt::format(", {}", host_memory.View());
      verdict.AddCost(Verdict::Topic::kGpu, {words}, row.stats.Total());
    }
  }

 private:
  // Spares each event the lock of the shared pool.
  Name Intern(std::string_view literal) {
    Name& name = words_[literal.data()];
    if (name.Empty()) name = Name(literal);
    return name;
  }

  std::unordered_map<const char*, Name> words_;
};

}  // namespace

extern constexpr ReportSpec kMemcpyReport{"memcpy", "GPU copies and memsets",
                                          GetReport<MemcpyReport>};

}  // namespace gpuprof
