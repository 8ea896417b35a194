#include "viewer-export/job/job.h"

#include <fmt/core.h>

#include <map>

#include "viewer-export/base/error.h"
#include "viewer-export/job/clock_alignment.h"
#include "viewer-export/job/job_captures.h"
#include "viewer-export/job/job_steps.h"
#include "viewer-export/job/transfer_numbers.h"

namespace gpuprof {
namespace {

// Processes can share a GPU only on one host, which matters only if it has a selected rank.
std::set<std::string_view> HostsThatMayShare(Traces traces, const auto& is_selected) {
  std::map<std::string_view, size_t> processes;
  for (const Trace& trace : traces) ++processes[trace.process.host];
  std::set<std::string_view> hosts;
  for (const Trace& trace : traces) {
    const Process& process = trace.process;
    if (processes[process.host] > 1 && is_selected(process.rank)) hosts.insert(process.host);
  }
  return hosts;
}

void TakeSurveys(std::span<Trace> traces, Passes passes, bool compares_ranks,
                 const std::set<std::string_view>& sharing_hosts, const auto& is_selected,
                 Team& team) {
  std::vector<Survey> surveys = team.Map(traces.size(), [&](size_t i) {
    const Process& process = traces[i].process;
    Survey::Questions questions{.gpu_work = passes.gpu_work && is_selected(process.rank),
                                .transfers = compares_ranks,
                                .gpus = sharing_hosts.contains(process.host)};
    questions.captures = process.has_captures && (questions.Any() || is_selected(process.rank));
    return questions.Any() ? traces[i].source->TakeSurvey(traces[i], questions) : Survey();
  });
  for (size_t i = 0; i < traces.size(); ++i) traces[i].survey = std::move(surveys[i]);
}

// The surveys stopped at the first transfer, which spares decompressing each trace once more.
void CompleteSurveys(std::span<Trace> traces, const TransferLog& log,
                     const std::set<std::string_view>& sharing_hosts, Team& team) {
  ByIndex<Survey::Gpus> gpus;
  for (size_t i = 0; i < traces.size(); ++i) {
    const auto& own = log.traces[i];
    if (own && !own->gpus.empty() && sharing_hosts.contains(traces[i].process.host))
      gpus.values[i] = own->gpus;
  }
  team.Pool(gpus);
  for (auto& [i, found] : gpus.values) traces[i].survey.gpus = std::move(found);
}

void NoteWindowAfterEnd(Job& job) {
  RunTime end{};
  for (const Trace& trace : job.run.traces)
    end = std::max(end, trace.clock.ToRun(trace.LastSeen()));
  if (job.reading.window.from <= end) return;
  job.notes.Add(NoteKind::kWindowAfterEnd,
                fmt::format("--from is after the end of run {}, which took {:.3f} s", job.run.id,
                            Raw(end) / 1e9));
}

// Each member takes the ranks that it will read for the results.
void FindSteps(Job& job, const JobRequest& request, const auto& is_selected, Team& team) {
  std::vector<Trace> selected;
  std::ranges::copy_if(job.run.traces, std::back_inserter(selected),
                       [&](const Trace& trace) { return is_selected(trace.process.rank); });
  std::vector<Traces> shares = ShareOut(selected, request.leader_reads_all ? 1 : team.Size());
  shares.resize(team.Size());
  const Traces share = shares[team.Index()];
  request.watch("finding steps", BytesOf(share), [&] {
    job.steps = std::make_shared<JobSteps>(share, request.step_name, job.notes, team);
  });
  const StepSeries& series = job.steps->Series();
  if (series.steps.empty() && !request.step_name.empty()) {
    throw Error(fmt::format("--step {}: no whole range has that name; `--report nvtx` lists them",
                            request.step_name));
  }
  if (request.steps) NarrowToSteps(job, share, ChosenSteps(series, *request.steps), team);
}

}  // namespace

Job PrepareJob(Run run, const JobRequest& request, Notes notes, Team& team) {
  Job job;
  job.run = std::move(run);
  job.reading = request.reading;
  job.notes = std::move(notes);
  job.passes = request.passes;
  job.request_name = request.request_name;
  job.passes.steps |= request.steps || !request.step_name.empty();
  // A window is the same stretch of time on every host.
  job.passes.clocks |= job.passes.matching || job.passes.steps || request.capture ||
                       !job.reading.window.IsWholeRun();
  std::vector<Trace>& traces = job.run.traces;
  const auto is_selected = [&](Rank rank) {
    return !request.is_selected || request.is_selected(rank);
  };

  const bool matches = job.passes.matching && HaveSeveralRanks(traces);
  const bool compares_ranks = matches || (job.passes.clocks && HaveSeveralClocks(traces));
  std::set<std::string_view> sharing_hosts;
  if (job.passes.shared_gpus) sharing_hosts = HostsThatMayShare(traces, is_selected);
  TakeSurveys(traces, job.passes, compares_ranks, sharing_hosts, is_selected, team);
  std::optional<TransferLog> log;
  if (compares_ranks) {
    InferTransferNumbers(traces, job.notes, team);
    request.watch("matching ranks", BytesOf(traces) / team.Size(),
                  [&] { log.emplace(traces, TracesToLog(traces, team), matches); });
  }
  if (log) CompleteSurveys(traces, *log, sharing_hosts, team);
  if (job.passes.clocks) job.clocks = AlignHosts(traces, log ? &*log : nullptr, job.notes, team);
  if (matches && log) job.matched = MatchCalls(traces, *log, job.notes, team);
  log.reset();
  NoteWindowAfterEnd(job);
  if (request.capture) NarrowToCapture(job, *request.capture, is_selected);
  if (job.passes.steps) FindSteps(job, request, is_selected, team);
  if (job.passes.shared_gpus)
    job.gpus = std::make_unique<JobGpus>(traces, job.reading.window, team);

  if (!request.is_selected) NoteMissingRanks(job.run, job.notes);
  std::erase_if(traces, [&](const Trace& trace) { return !is_selected(trace.process.rank); });
  job.families = Families(traces);
  std::vector<Traces> shares = ShareOut(traces, request.leader_reads_all ? 1 : team.Size());
  if (job.matched) {
    job.matched->messages->Deliver(shares, team);
    job.matched->holdups.Deliver(shares, team);
  }
  if (job.gpus) job.gpus->Deliver(shares, team);
  shares.resize(team.Size());
  job.share = shares[team.Index()];
  return job;
}

}  // namespace gpuprof
