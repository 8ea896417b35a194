#include "viewer-export/reports/diff/latencies.h"

#include "viewer-export/derive/requests.h"

namespace gpuprof {
namespace {

// For each name, the longest range that never ended.
struct LongestOpen final : Fact {
  explicit LongestOpen(Facts& /*facts*/) {}

  void Add(Name name, uint64_t duration) { longest[name] = std::max(longest[name], duration); }
  void OnRange(const Range& range) override {
    if (range.open) Add(range.annotation.label->name, range.Duration());
  }
  void Merge(Fact& other) override {
    for (const auto& [name, duration] : static_cast<LongestOpen&>(other).longest)
      Add(name, duration);
  }
  void Serialise(Archive& archive) override { archive(longest); }

  std::map<Name, uint64_t> longest;
};

const Requests& AskForRequests(Facts& facts) {
  facts.Get<LongestOpen>();
  return facts.Get<Requests>(Requests::Scope::kServices);
}

std::unique_ptr<Facts> ReadRanges(Job& job, Name asked) {
  std::string request_name = std::exchange(job.request_name, asked.View());
  const bool host_only = std::exchange(job.reading.host_only, true);
  Notes said_by_the_last_pass;
  std::unique_ptr<Facts> facts = DeriveFacts(job, AskForRequests, said_by_the_last_pass);
  job.request_name = std::move(request_name);
  job.reading.host_only = host_only;
  return facts;
}

}  // namespace

void Latencies::Add(Instance instance) {
  stats.Add(instance.duration);
  sum_of_squares += Uint128{instance.duration} * instance.duration;
  in_order.Add(instance);
  first_start = std::min(first_start, instance.start);
  last_end = std::max(last_end, instance.start + static_cast<int64_t>(instance.duration));
}

Name FindRequestRange(Job& job) { return AskForRequests(*ReadRanges(job, {})).Series().name; }

Latencies ReadLatencies(Job& job, Name range) {
  const auto facts = ReadRanges(job, range);
  const Requests& requests = AskForRequests(*facts);
  Latencies latencies{.range = range};
  requests.ForEach([&](const Request& request) {
    latencies.Add({request.start, static_cast<uint64_t>(request.duration)});
  });
  latencies.in_order.Sort();
  latencies.longest_open = facts->Get<LongestOpen>().longest[range];
  return latencies;
}

}  // namespace gpuprof
