#include <algorithm>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/reports/common/stats.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using format::Direction;
using format::Memory;

struct Transfers {
  Stats stats;
  uint64_t bytes = 0;
  uint64_t batched = 0;

  static std::vector<Column> Columns() {
    std::vector<Column> columns = Stats::Columns({{"bytes", Unit::kBytes, 3},
                                                  {"gb_per_s", Unit::kRate, 1},
                                                  {"batched", Unit::kNumber, 3, true}});
    // Ways of copying are compared by their mean and bandwidth, so those stay longest.
    std::ranges::find(columns, "percent", &Column::name)->expendable = 3;
    return columns;
  }
  void Merge(const Transfers& other) {
    stats.Merge(other.stats);
    bytes += other.bytes;
    batched += other.batched;
  }
  uint64_t Weight() const { return stats.Total(); }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    const double rate = stats.Total() == 0 ? 0 : static_cast<double>(bytes) / stats.Total();
    row.insert(row.end(), {bytes, rate, batched});
  }
};

// Of the two ends, the slower kind decides how a copy behaves.
std::string_view HostMemory(const Operation& operation) {
  const Label& label = *operation.label;
  const auto either_is = [&](Memory memory) {
    return label.source_memory == memory || label.target_memory == memory;
  };
  if (either_is(Memory::kPageable)) return "pageable";
  if (either_is(Memory::kPinned)) return "pinned";
  if (either_is(Memory::kManaged)) return "managed";
  const bool stays_on_devices = operation.kind == format::Kind::kMemset ||
                                label.direction == Direction::kDeviceToDevice ||
                                label.direction == Direction::kPeerToPeer;
  return stays_on_devices ? "none" : "unknown";
}

class MemcpyReport : public GroupedReport<Transfers> {
 public:
  explicit MemcpyReport(const ReportOptions& options)
      : GroupedReport(options, {{"kind", Unit::kText}, {"host_memory", Unit::kText}}) {}

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (operation.kind == format::Kind::kKernel) return;
    Transfers& row = At({Intern(TransferKind(operation)), Intern(HostMemory(operation))},
                        Subject::Of(operation, launch));
    row.stats.Add(operation.end - operation.start);
    row.bytes += operation.bytes;
    row.batched += operation.copies - 1;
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

std::unique_ptr<Report> MakeMemcpyReport(const ReportOptions& options) {
  return std::make_unique<MemcpyReport>(options);
}

}  // namespace gpuprof
