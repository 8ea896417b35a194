// The few lines that open a summary and the page: how busy the GPU was, and the largest costs.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "viewer-export/derive/activity.h"
#include "viewer-export/derive/gpu_coverage.h"

namespace gpuprof {

struct StepSeries;

// Each report gives it all of its costs, however its rows are split or limited.
class Verdict {
 public:
  // In the order of the sections.
  enum class Topic : uint8_t {
    kRequests,
    kGpu,
    kWall,
    kOpenMp,
    kRanges,
    kOperators,
    kCpu,
    kCommunication,
    kSteps
  };

  struct Item {
    std::string what;  // Words, which may lead up to `code`.
    Name code;
    bool is_leaf = false;  // `code` ends the stacks of the topic's time.
    bool is_idle = false;  // It is time in which the GPU did nothing.
    // What another thread was doing during a wait, likewise as words and code.
    std::string cause_what{};
    Name cause_code{};

    auto operator<=>(const Item&) const = default;
  };
  struct Cost : Item {
    uint64_t time;
  };
  struct Section {
    Topic topic;
    std::string headline;
    uint64_t whole;  // What the costs are shares of.
    std::vector<Cost> costs;
  };

  // The costs of kRequests are shares of `extra`, the time by which slow requests were slow.
  void AddRequests(std::string headline, uint64_t extra) {
    requests_headline_ = std::move(headline);
    requests_extra_ = extra;
  }
  void AddSteps(const StepSeries& series);
  void AddLane(const LaneTimes& lane, GpuScope scope);
  void AddCost(Topic topic, const Item& item, uint64_t time) { costs_[Raw(topic)][item] += time; }
  // A topic's imports make one cost, which names the largest.
  void AddImport(Topic topic, Name library, Name site, uint64_t time) {
    imports_[Raw(topic)][{library, site}] += time;
  }
  // The part of kCpu that has this activity.
  void AddActivity(ActivityKind activity, uint64_t time) { activities_[activity] += time; }
  // The part of the GPUs' idle time in which the host had launched nothing.
  void AddStarvation(uint64_t time) { starved_ += time; }
  // The part of kWall in which the threads were blocked.
  void AddBlocked(uint64_t time) { blocked_ += time; }
  // Time of the topic's that is not to be listed.
  void AddOther(Topic topic, uint64_t time) { others_[Raw(topic)] += time; }
  // The threads whose time kWall is.
  void AddLeaders(uint64_t count) { leaders_ += count; }
  // The part of kCommunication that is waiting for other ranks.
  void AddWaiting(uint64_t time) { waiting_ += time; }
  struct LateRank {
    Rank rank;
    uint64_t caused;  // The part of that waiting which began with it.
    int64_t unseen;   // For so long it ran unrecorded, while another rank was recorded.
  };
  void AddLateRank(const LateRank& rank) {
    if (rank.caused > latest_rank_.caused) latest_rank_ = rank;
  }

  std::vector<Section> Sections() const;
  // The reports that tell more of what the sections say, the most telling first.
  std::vector<std::string_view> Evidence() const;

 private:
  std::string GpuHeadline() const;
  std::string CpuRemark() const;
  std::string CommunicationRemark() const;
  std::vector<Cost> CostsOf(Topic topic) const;
  uint64_t TotalOf(Topic topic) const;
  Section Largest(Topic topic, std::string headline, uint64_t whole, size_t most) const;

  std::string requests_headline_, steps_headline_;
  uint64_t requests_extra_ = 0;
  uint64_t gpu_span_ = 0, gpu_busy_ = 0;
  uint64_t lane_spans_ = 0, exposed_communication_ = 0;  // Of every rank, also on a shared GPU.
  std::vector<double> busy_percents_;                    // Of each device, or stream.
  std::string_view lanes_ = "devices";
  std::set<Name> gpus_;
  uint64_t most_ranks_ = 0;  // That share one GPU.
  uint64_t gpu_copying_ = 0, starved_ = 0;
  uint64_t waiting_ = 0, leaders_ = 0, blocked_ = 0;
  LateRank latest_rank_{};
  std::map<ActivityKind, uint64_t> activities_;
  std::array<std::map<std::pair<Name, Name>, uint64_t>, Raw(Topic::kCommunication) + 1> imports_;
  std::array<uint64_t, Raw(Topic::kCommunication) + 1> others_{};
  std::array<std::map<Item, uint64_t>, Raw(Topic::kCommunication) + 1> costs_;
};

}  // namespace gpuprof
