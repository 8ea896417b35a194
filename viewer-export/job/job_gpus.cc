#include "viewer-export/job/job_gpus.h"

#include <cstring>
#include <mutex>
#include <set>

#include "viewer-export/base/parallel.h"
#include "viewer-export/input/gprof/survey.h"

namespace gpuprof {
namespace {

constexpr size_t kBatchStretches = 4096;

// The traces in this member's share whose host has a selected rank and more than one process.
std::vector<const TraceFile*> MayShare(std::span<const TraceFile> traces,
                                       const JobGpus::IsSelected& is_selected, const Team& team) {
  struct Host {
    size_t processes = 0;
    bool is_selected = false;
  };
  std::map<std::string_view, Host> hosts;
  for (const TraceFile& trace : traces) {
    Host& host = hosts[trace.process.host];
    ++host.processes;
    host.is_selected |= is_selected(trace.process.rank);
  }
  std::vector<const TraceFile*> found;
  for (const TraceFile& trace : OwnShare(traces, team)) {
    const Host& host = hosts.at(trace.process.host);
    if (host.is_selected && host.processes > 1) found.push_back(&trace);
  }
  return found;
}

}  // namespace

void JobGpus::Users::Merge(const Users& other) {
  for (const auto& [id, users] : other.by_gpu) {
    by_gpu[id].insert(by_gpu[id].end(), users.begin(), users.end());
  }
}

std::shared_ptr<JobGpus> JobGpus::Find(std::span<TraceFile> traces, Window window,
                                       const IsSelected& is_selected, Team& team) {
  auto gpus = std::make_shared<JobGpus>();
  const std::vector<const TraceFile*> own = MayShare(traces, is_selected, team);
  std::vector<std::map<uint32_t, SeenGpu>> seen(own.size());
  ParallelFor(own.size(), [&](size_t i) { seen[i] = SurveyGpus(*own[i]); });
  for (size_t i = 0; i < own.size(); ++i) {
    for (const auto& [number, gpu] : seen[i]) {
      gpus->users_.by_gpu[gpu.id].push_back({own[i]->process.rank, number, gpu.is_worked});
    }
  }
  team.Pool(gpus->users_);
  gpus->ListShared();

  std::mutex mutex;
  ParallelFor(own.size(), [&](size_t i) {
    gpus->ReadStretches(*own[i], seen[i], window, [&](std::span<const Stretch> stretches) {
      const std::lock_guard lock(mutex);
      for (const Stretch& stretch : stretches) gpus->undelivered_.Add(stretch);
    });
  });
  for (TraceFile& trace : traces) trace.gpus = gpus;
  return gpus;
}

void JobGpus::ListShared() {
  for (const auto& [id, users] : users_.by_gpu) {
    if (std::ranges::count(users, true, &User::works) < 2) continue;
    std::set<uint32_t> ranks;
    for (const User& user : users) {
      if (user.works) ranks.insert(user.rank);
    }
    shared_indexes_[id] = shared_.size();
    shared_.emplace_back(store_, ranks.size());
  }
}

void JobGpus::ReadStretches(const TraceFile& trace, const std::map<uint32_t, SeenGpu>& seen,
                            Window window, const Output& output) const {
  std::map<uint32_t, uint32_t> indexes;  // By the process's number for the GPU.
  for (const auto& [number, gpu] : seen) {
    const auto shared = shared_indexes_.find(gpu.id);
    if (gpu.is_worked && shared != shared_indexes_.end()) indexes[number] = shared->second;
  }
  if (indexes.empty()) return;

  const uint32_t rank = trace.process.rank;
  std::vector<Stretch> batch;
  Captures(trace).ForEachPart(-kMaxTime, 2 * kMaxTime, [&](int64_t start, int64_t end) {
    for (const auto& [number, index] : indexes) batch.push_back({start, end, index, rank, 0});
  });
  StackTable stacks;
  EventDecoder decoder(trace.to_run_time, stacks, [&](const Event& event) {
    if (!format::IsGpuOperation(event.kind) || !window.Contains(event.time)) return;
    const auto index = indexes.find(event.label->device);
    if (index == indexes.end()) return;
    const int64_t end = event.time + event.Duration(format::Field::kDuration);
    batch.push_back({event.time, end, index->second, rank, 1});
    if (batch.size() >= kBatchStretches) output(std::exchange(batch, {}));
  });
  FrameReader reader(trace.bytes);
  for (auto frame = reader.After(0); frame; frame = reader.After(frame->end)) {
    if (FrameHolds(frame->message, format::IsGpuOperation)) decoder.Decode(frame->message);
  }
  output(batch);
}

std::vector<std::vector<size_t>> JobGpus::ReadersOfShared(
    std::span<const std::span<const TraceFile>> shares) const {
  std::map<uint32_t, size_t> members;  // By rank.
  for (size_t member = 0; member < shares.size(); ++member) {
    for (const TraceFile& trace : shares[member]) members[trace.process.rank] = member;
  }
  std::vector<std::vector<size_t>> readers(shared_.size());
  for (const auto& [id, index] : shared_indexes_) {
    std::set<size_t> distinct;
    for (const User& user : users_.by_gpu.at(id)) {
      const auto member = members.find(user.rank);
      if (user.works && member != members.end()) distinct.insert(member->second);
    }
    readers[index].assign(distinct.begin(), distinct.end());
  }
  return readers;
}

void JobGpus::Deliver(std::span<const std::span<const TraceFile>> shares, Team& team) {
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

std::optional<uint32_t> JobGpus::NumberOf(Name id, std::optional<uint32_t> rank) const {
  const auto users = users_.by_gpu.find(id);
  if (users == users_.by_gpu.end()) return std::nullopt;
  std::optional<std::pair<bool, uint32_t>> best;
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
