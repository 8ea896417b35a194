// The POP model's parallel efficiency, and its two factors.
#include "viewer-export/derive/useful_time.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {
namespace {

class EfficiencyReport : public FactReport {
 public:
  EfficiencyReport(Facts& facts, const RowOptions& /*options*/) : times_(facts.Get<UsefulTime>()) {}

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = {Column{"ranks", Unit::kNumber}.Expendable(1),
                            {"elapsed_ns", Unit::kNanoseconds},
                            Column{"useful_mean_ns", Unit::kNanoseconds}.Expendable(2),
                            Column{"useful_max_ns", Unit::kNanoseconds}.Expendable(2),
                            {"load_balance", Unit::kRate},
                            {"communication_efficiency", Unit::kRate},
                            {"parallel_efficiency", Unit::kRate}}};
    const uint64_t ranks = times_.Ranks().size();
    uint64_t elapsed = 0, most = 0;
    Uint128 total = 0;
    for (const auto& [rank, share] : times_.Ranks()) {
      elapsed = std::max(elapsed, share.elapsed);
      most = std::max(most, share.useful);
      total += share.useful;
    }
    if (elapsed != 0) {
      const auto mean = static_cast<uint64_t>(total / ranks);
      table.rows.push_back({ranks, elapsed, mean, most,
                            most == 0 ? Cell() : Cell(1.0 * mean / most), 1.0 * most / elapsed,
                            1.0 * mean / elapsed});
    }
    table.says_little = ranks < 2;
    table.Order(options);
    return table;
  }

 private:
  const UsefulTime& times_;
};

}  // namespace

extern constexpr ReportSpec kEfficiencyReport{"efficiency", "Parallel efficiency",
                                              GetReport<EfficiencyReport>};

}  // namespace gpuprof
