#include "viewer-export/job/job_gpus.h"

#include <cstring>
#include <mutex>
#include <set>

#include "viewer-export/base/parallel.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/model/captures.h"
#include "viewer-export/model/event_source.h"

namespace gpuprof {
namespace {

constexpr size_t kBatchStretches = 4096;

template <typename Visit>
struct GpuOperations : EventSink {
  explicit GpuOperations(Visit to_call) : visit(to_call) {}

  void OnEvent(const Event& event) override {
    if (format::IsGpuOperation(event.kind)) visit(event);
  }
  void OnLostEvents() override {}
  bool Needs(format::Kind kind, const Label& /*label*/) override {
    return format::IsGpuOperation(kind);
  }

  Visit visit;
};

}  // namespace

JobGpus::JobGpus(Traces traces, Window window, Team& team) {
  for (const Trace& trace : traces) {
    for (const auto& [number, gpu] : trace.survey.gpus) {
      users_[gpu.id].push_back({trace.process.rank, number, gpu.is_worked});
    }
  }
  ListShared();

  const Traces own = OwnShare(traces, team);
  std::mutex mutex;
  ParallelFor(own.size(), [&](size_t i) {
    ReadStretches(own[i], window, [&](std::span<const Stretch> stretches) {
      const std::lock_guard lock(mutex);
      for (const Stretch& stretch : stretches) undelivered_.Add(stretch);
    });
  });
}

void JobGpus::ListShared() {
  for (const auto& [id, users] : users_) {
    if (std::ranges::count(users, true, &User::works) < 2) continue;
    std::set<Rank> ranks;
    for (const User& user : users) {
      if (user.works) ranks.insert(user.rank);
    }
    shared_indexes_[id] = shared_.size();
    shared_.emplace_back(store_, ranks.size());
  }
}

void JobGpus::ReadStretches(const Trace& trace, Window window, const Output& output) const {
  std::map<DeviceId, uint32_t> indexes;  // By the process's number for the GPU.
  for (const auto& [number, gpu] : trace.survey.gpus) {
    const auto shared = shared_indexes_.find(gpu.id);
    if (gpu.is_worked && shared != shared_indexes_.end()) indexes[number] = shared->second;
  }
  if (indexes.empty()) return;

  const Rank rank = trace.process.rank;
  std::vector<Stretch> batch;
  Captures(trace).ForEachPart(RunTime::kEarliest, RunTime::kLatest + kMaxDuration,
                              [&](RunTime start, RunTime end) {
                                for (const auto& [number, index] : indexes)
                                  batch.push_back({start, end, index, rank, 0});
                              });
  GpuOperations sink([&](const Event& event) {
    if (!window.Contains(event.time)) return;
    const auto index = indexes.find(event.label->device);
    if (index == indexes.end()) return;
    const RunTime end = event.time + event.Duration(format::Field::kDuration);
    if (end < trace.KeptFrom()) return;  // As in join/delivery.cc.
    batch.push_back({event.time, end, index->second, rank, 1});
    if (batch.size() >= kBatchStretches) output(std::exchange(batch, {}));
  });
  Notes said_by_the_last_pass;
  trace.source->Read(trace, sink, said_by_the_last_pass);
  output(batch);
}

std::vector<std::vector<size_t>> JobGpus::ReadersOfShared(std::span<const Traces> shares) const {
  std::map<Rank, size_t> members;
  for (size_t member = 0; member < shares.size(); ++member) {
    for (const Trace& trace : shares[member]) members[trace.process.rank] = member;
  }
  std::vector<std::vector<size_t>> readers(shared_.size());
  for (const auto& [id, index] : shared_indexes_) {
    std::set<size_t> distinct;
    for (const User& user : users_.at(id)) {
      const auto member = members.find(user.rank);
      if (user.works && member != members.end()) distinct.insert(member->second);
    }
    readers[index].assign(distinct.begin(), distinct.end());
  }
  return readers;
}

void JobGpus::Deliver(std::span<const Traces> shares, Team& team) {
  if (shared_.empty()) return;
  if (team.Size() == 1) return Store(undelivered_);
  const std::vector<std::vector<size_t>> readers = ReadersOfShared(shares);
  Sorter<Stretch> received;
  team.Exchange(
      [&](const Team::Send& send) {
        undelivered_.Drain([&](const Stretch& stretch) {
          for (const size_t member : readers[stretch.gpu]) {
            send(member, {reinterpret_cast<const char*>(&stretch), sizeof stretch});
          }
        });
      },
      [&](std::string_view block) {
        Stretch stretch{};
        std::memcpy(&stretch, block.data(), sizeof stretch);
        received.Add(stretch);
      });
  Store(received);
}

void JobGpus::Store(Sorter<Stretch>& stretches) {
  size_t finished = 0;
  const auto finish_until = [&](size_t end) {
    while (finished < end) shared_[finished++].Finish();
  };
  stretches.Drain([&](const Stretch& stretch) {
    finish_until(stretch.gpu);
    SharedGpu& gpu = shared_[stretch.gpu];
    if (stretch.is_work != 0) return gpu.AddWork(stretch.start, stretch.end, stretch.rank);
    gpu.AddCapture(stretch.start, stretch.end);
  });
  finish_until(shared_.size());
}

std::optional<DeviceId> JobGpus::NumberOf(Name id, std::optional<Rank> rank) const {
  const auto users = users_.find(id);
  if (users == users_.end()) return std::nullopt;
  std::optional<std::pair<bool, DeviceId>> best;
  for (const User& user : users->second) {
    const std::pair choice(!user.works, user.number);
    if (rank.value_or(user.rank) == user.rank && (!best || choice < *best)) best = choice;
  }
  return best ? std::optional(best->second) : std::nullopt;
}

const SharedGpu* JobGpus::SharedOf(Name id) const {
  const auto index = shared_indexes_.find(id);
  return index == shared_indexes_.end() ? nullptr : &shared_[index->second];
}

}  // namespace gpuprof
