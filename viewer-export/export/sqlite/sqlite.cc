// A SQLite file in the layout of Nsight Systems' export. docs/reference/exports.md describes it.
//
// Times are not corrected for the drift between hosts' clocks. That would change either durations,
// which must add up to the reports', or the nesting that queries find by comparing times.
//
// As in Nsight's, globalPid is pid << 24 and globalTid is globalPid | tid. These things differ:
// - Kernels are demangled as in the reports, so spacing and lambdas may read differently.
// - CUDA arrays count as device memory in copyKind, and only srcKind and dstKind tell them apart.
// - NVTX payloads are always in the 64-bit columns, and endGlobalTid is always NULL.
// - remoteRank and rootRank are ranks of the job, and commUid is 1 for the world. An MPI call is
//   one row, whatever its number of requests.
// - Inlined functions and Python's are frames of their own.
#include <algorithm>
#include <set>

#include "viewer-export/export/exporter.h"
#include "viewer-export/export/run_extent.h"
#include "viewer-export/export/sqlite/process_rows.h"

namespace gpuprof {

extern const FormatSpec kSqliteFormat;

namespace {

using sqlite::If;

// Above any of Linux's, and within the 24 bits that Nsight gives a pid.
constexpr uint32_t kFirstSparePid = 5'000'000;

class SqliteExporter : public Exporter, private EventHandler {
 public:
  SqliteExporter(Facts& facts, const ExportRequest& request)
      : request_(request),
        output_(request.open(kSqliteFormat, "trace.sqlite")),
        database_(FileBehind(*output_)) {
    facts.Attach(static_cast<EventHandler&>(*this));
  }

  void Finish(const Notes& notes) override {
    for (const std::string& note : notes.Lines()) {
      tables_.diagnostics.Add(
          {sqlite::kUnknownTimestamp, sqlite::kFromAnalysis, sqlite::kWarning, note});
    }
    for (const auto& [number, device] : gpus_) {
      tables_.gpus.Add({number, If(!device.name.Empty(), device.name.View()),
                        If(!device.uuid.Empty(), device.uuid.View())});
    }
    DescribeRun();
    // Nsight repeats the stack for each sample.
    database_.Execute(R"(
        INSERT OR FAIL INTO SAMPLING_CALLCHAINS
            (id, symbol, module, unresolved, stackDepth, sourceFile, sourceLine, isUserCode)
        SELECT sample.id, symbol, module, unresolved, stackDepth, sourceFile, sourceLine, isUserCode
        FROM COMPOSITE_EVENTS sample
        CROSS JOIN GPUPROF_CALLCHAINS frame ON frame.id = sample.callchainId)");
    database_.Close();
    output_->Finish();
  }

 private:
  void DescribeRun() {
    tables_.metadata.Add({"EXPORT_PRODUCT_NAME", "gpuprof"});
    tables_.metadata.Add({"GPUPROF_RUN", request_.job.run.id});
    const auto [start, start_since_epoch, duration] = ExtentOf(request_.traces);
    tables_.analysis.Add({duration, start, start + duration});
    tables_.session.Add({start_since_epoch, start});
    database_.Execute(R"(
        UPDATE TARGET_INFO_SESSION_START_TIME
        SET utcTime = strftime('%Y-%m-%dT%H:%M:%S', utcEpochNs / 1000000000, 'unixepoch'))");
  }

  // A pid repeats after an exec, and on other hosts.
  Pid Claim(Pid real) {
    uint32_t pid = Raw(real);
    if (pid == 0 || pid >= kFirstSparePid || pids_.contains(pid)) pid = next_spare_pid_++;
    pids_.insert(pid);
    return Pid{pid};
  }

  void Begin(const TraceContext& context) override {
    const uint64_t first_correlation = kIdsPerProcess * pids_.size();
    rows_ = std::make_unique<sqlite::ProcessRows>(context, Claim(context.trace.process.pid),
                                                  first_correlation, tables_, numbering_);
  }

  void OnRange(const Range& range) override { rows_->Add(range); }
  void OnMark(const Mark& mark) override { rows_->Add(mark); }
  void OnOperator(const TorchOperator& op) override { rows_->Add(op); }
  void OnAllocation(const Allocation& block) override { rows_->Add(block); }
  void OnCall(const Call& call) override { rows_->AddCudaCall(call); }
  void OnCommunication(const Communication& call) override { rows_->Add(call); }
  void OnPolls(const Polls& polls) override { rows_->Add(polls); }
  void OnQueries(const Polls& queries) override { rows_->Add(queries); }
  void OnDependency(const Dependency& dependency) override { rows_->Add(dependency); }
  void OnWait(const Wait& wait) override { rows_->AddWait(wait); }
  void OnSample(const Sample& sample) override { rows_->Add(sample); }
  void OnOperation(const Operation& operation, const Call* /*launch*/) override {
    rows_->Add(operation);
  }

  // No table has these. A tensor's memory is in those of its allocation.
  void OnMemoryChange(const MemoryChange& /*change*/) override {}
  void OnThreadStart(const ThreadStart& /*start*/) override {}
  void OnAwait(const Await& /*await*/) override {}
  void OnPipeUse(const PipeUse& /*use*/) override {}
  void OnThreadEnd(Tid /*tid*/, RunTime /*time*/) override {}
  void OnUnreportedLaunch(const Call& /*launch*/) override {}
  void OnKeptTransfer(const KeptTransfer& /*kept*/) override {}
  void OnUnfinishedRequests(std::span<const KeptTransfer> /*requests*/) override {}

  // Queries join on the device's number alone, so it gets one row, with what all agree on.
  void End() override {
    for (const auto& [number, device] : rows_->Finish()) {
      sqlite::Device& agreed = gpus_.try_emplace(number, device).first->second;
      if (agreed.name != device.name) agreed.name = {};
      if (agreed.uuid != device.uuid) agreed.uuid = {};
    }
    rows_.reset();
  }

  const ExportRequest& request_;
  std::unique_ptr<Output> output_;
  sqlite::Database database_;
  sqlite::Schema tables_{database_};
  sqlite::Numbering numbering_;
  std::set<uint32_t> pids_;
  uint32_t next_spare_pid_ = kFirstSparePid;
  std::map<DeviceId, sqlite::Device> gpus_;
  std::unique_ptr<sqlite::ProcessRows> rows_;
};

}  // namespace

constexpr FormatSpec kSqliteFormat{
    .name = "sqlite", .kind = FormatSpec::Kind::kDatabase, .make = MakeExporter<SqliteExporter>};

}  // namespace gpuprof
