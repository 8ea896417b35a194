#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/unit/viewer/cuda_program.h"

namespace gpuprof::test {

// Ranks that take each step together. A transfer takes 10 ns once its sides are there.
class MpiProgram {
 public:
  explicit MpiProgram(uint32_t size) : ranks_(size), now_(size, kUs) {
    for (uint32_t rank = 0; rank < size; ++rank) {
      Process& process = ranks_[rank].process;
      process.rank = static_cast<Rank>(rank);
      process.pid = static_cast<Pid>(100 + rank);
      process.world_size = size;
      process.run_is_shared = true;
      ranks_[rank].Mpi(1, kUs, "MPI_Init", {});
    }
  }

  void Work(uint32_t rank, const std::string& range, uint64_t time) {
    ranks_[rank].Push(now_[rank], range).Pop(now_[rank] + time);
    now_[rank] += time;
  }
  // As Work, but only a sample shows it, and only if one falls into it.
  void SampledWork(uint32_t rank, const std::string& function, uint64_t time) {
    const uint64_t start = std::exchange(now_[rank], now_[rank] + time), phase = 377 * kUs * rank;
    for (uint64_t at = (start + phase) / kMs * kMs + kMs - phase; at <= now_[rank]; at += kMs) {
      ranks_[rank].Sample(at, kMs, {{function}});
    }
  }
  void Allreduce() { Meet("MPI_Allreduce", kTransfer); }
  // It takes so long once all have come.
  void Meet(const std::string& call, uint64_t time) {
    const uint64_t end = *std::ranges::max_element(now_) + time;
    ++collectives_;
    for (uint32_t rank = 0; rank < now_.size(); ++rank) {
      Call(rank, end, call, {TransferType::kSynchronising, collectives_});
    }
  }
  void Broadcast(uint32_t root) {
    const uint64_t sent = now_[root];
    ++collectives_;
    for (uint32_t rank = 0; rank < now_.size(); ++rank) {
      Call(rank, std::max(sent, now_[rank]) + kTransfer, "MPI_Bcast",
           {TransferType::kCollective, collectives_, root});
    }
  }
  // It takes the sender no time to speak of.
  void Message(uint32_t from, uint32_t to) {
    const uint64_t sent = now_[from], number = ++messages_[{from, to}];
    Call(from, sent + 1, "MPI_Send", {TransferType::kSend, number, to});
    Call(to, std::max(sent, now_[to]) + kTransfer, "MPI_Recv",
         {TransferType::kReceive, number, from, Kind::kTransferEnd});
  }

  int64_t Duration() const { return *std::ranges::max_element(now_); }
  std::vector<std::string> Traces() const {
    std::vector<std::string> traces;
    traces.reserve(ranks_.size());
    for (const TraceBuilder& rank : ranks_) traces.push_back(rank.Bytes());
    return traces;
  }

 private:
  static constexpr uint64_t kTransfer = 10;

  void Call(uint32_t rank, uint64_t end, const std::string& name, const Part& part) {
    ranks_[rank].Mpi(std::exchange(now_[rank], end), end, name, {part});
  }

  std::vector<TraceBuilder> ranks_;
  std::vector<uint64_t> now_;
  uint64_t collectives_ = 0;
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> messages_;
};

}  // namespace gpuprof::test
