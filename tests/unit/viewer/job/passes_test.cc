// What a result costs in passes. The traces come from a source that is no file, and counts its use.
#include <gmock/gmock.h>

#include <atomic>

#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/export/exporter.h"

namespace gpuprof::test {
namespace {

// A kernel of 10 ns, and a barrier.
struct CountingSource : EventSource {
  Survey TakeSurvey(const Trace& /*trace*/, Survey::Questions /*questions*/) const override {
    ++surveys;
    return {.capture_edges = {{{1, HostTime{0}, true}, {1, HostTime{100}, false}}}};
  }

  TraceLosses Read(const Trace& trace, EventSink& sink, Notes& /*notes*/) const override {
    ++reads;
    const auto add = [&](Kind kind, uint64_t time, Label label, Field field, uint64_t value) {
      label.index = sink.labels.size();
      Event event{kind, format::Bit(field), Tid{1}, &sink.labels.emplace_back(label),
                  trace.clock.ToRun(HostTime{time})};
      event.values[Raw(field)] = value;
      sink.OnEvent(event);
    };
    add(Kind::kKernel, 5, {.name = Name("k")}, Field::kDuration, 10);
    add(Kind::kCallBegin, 20, {.name = Name("MPI_Barrier"), .api = Api::kMpi}, Field::kId, 0);
    add(Kind::kTransferStart, 20,
        {.transfer = TransferType::kSynchronising,
         .communicator = CommunicatorId::kWorld,
         .communicator_size = 2,
         .blocking = true},
        Field::kSeq, 1);
    add(Kind::kCallEnd, 30, {}, Field::kResult, 0);
    return {};
  }

  ResolvedAddresses ReadSymbols() const override { return {}; }
  void Serialise(Archive& /*archive*/) override {}

  mutable std::atomic<int> surveys = 0, reads = 0;
};

// Two ranks on two hosts.
struct TwoHosts {
  Job Prepare(Passes passes, bool has_captures = false) const {
    std::vector<Trace> traces(2);
    for (const uint32_t rank : {0, 1}) {
      traces[rank].process = {.run_is_shared = true,
                              .rank = Rank{rank},
                              .host = std::to_string(rank),
                              .has_captures = has_captures};
      traces[rank].ending = format::Ending::kExit;
      traces[rank].source = source;
    }
    return PrepareJob(GroupIntoRuns(traces).at(0), {passes});
  }
  std::pair<int, int> SurveysAndReadsOfEach() const {
    return {source->surveys / 2, source->reads / 2};
  }

  std::shared_ptr<CountingSource> source = std::make_shared<CountingSource>();
};

std::pair<int, int> CostOf(const SummaryOptions& options, bool has_captures = false) {
  const TwoHosts hosts;
  Notes notes;
  const auto result =
      Summarize(hosts.Prepare(options.NeededPasses(), has_captures), options, notes);
  EXPECT_FALSE(result.tables.at(0).rows.empty());
  return hosts.SurveysAndReadsOfEach();
}

TEST(Passes, AReportPaysOnlyForThoseThatItNeeds) {
  EXPECT_EQ(CostOf({{ReportNamed("kernels")}}), std::pair(0, 1));
  EXPECT_EQ(CostOf({{ReportNamed("gpu")}}), std::pair(0, 1));
  EXPECT_EQ(CostOf({{ReportNamed("mpi")}}), std::pair(1, 2));  // The transfers, and the report.
}

TEST(Passes, ATraceIsSurveyedOnceForAllOfThem) {
  EXPECT_EQ(CostOf({}, /*has_captures=*/true), std::pair(1, 2));
}

TEST(Passes, FormatsShareOneRead) {
  std::vector<const FormatSpec*> formats;
  std::ranges::copy_if(AllFormats(), std::back_inserter(formats),
                       [](auto* format) { return format->kind != FormatSpec::Kind::kDatabase; });
  const TwoHosts hosts;
  const Job job = hosts.Prepare(PassesFor(formats, {}));
  std::map<std::string, std::string> files;
  const auto open = [&](auto& /*format*/, auto suffix) {
    return StringOutput(files[std::string(suffix)]);
  };
  Notes notes;
  Export({job, job.share, {}, {}, open}, formats, notes);
  EXPECT_EQ(files["gpu_stacks.txt"], "[no launch];k 20\n");
  EXPECT_EQ(hosts.SurveysAndReadsOfEach(), std::pair(1, 3));  // The page has the steps too.
}

TEST(Passes, AFactCannotBeReadWithoutThem) {
  Notes notes;
  EXPECT_THROW(Summarize(TwoHosts().Prepare({}), {{ReportNamed("mpi")}}, notes), std::logic_error);
}

}  // namespace
}  // namespace gpuprof::test
