// Each side of each transfer becomes a record. Sorting brings those of one transfer together, in
// the member of the team that its number falls to.
#include "viewer-export/job/clock_links.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <mutex>

#include "viewer-export/base/sorter.h"
#include "viewer-export/job/transfer_log.h"

namespace gpuprof {
namespace {

// The more nodes, the fewer points each link keeps.
constexpr size_t kPointsInAll = 1 << 19, kFewestPoints = 8, kMostPoints = 512;

// Whose start comes before whose end.
enum class Flow : uint8_t { kUnknown, kFromRoot, kToRoot, kAmongAll };

struct Side {
  struct Id {
    CommunicatorId communicator;
    uint64_t number;
    Rank sender{}, receiver{};  // These three are of a message.
    uint32_t tag = 0;
    bool is_message = false;

    auto operator<=>(const Id&) const = default;
  };

  Id id;
  RunTime start, end;
  uint32_t node;
  Flow flow;
  uint8_t size;
  bool is_root;  // Or the sender.
  bool arrives, waits, is_sole;

  int64_t Took() const { return end - start; }
  // A full order, so that no result depends on which trace was read first.
  auto operator<=>(const Side&) const = default;
};

// Calls with a count for each member are left out, since a member that has none need not wait.
Flow FlowOf(const Transfer& collective) {
  if (collective.IsSynchronising()) return Flow::kAmongAll;
  if (!collective.peer || collective.bytes == 0) return Flow::kUnknown;
  const auto is_any = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(
        endings, [&](auto end) { return collective.label->name.View().ends_with(end); });
  };
  return is_any({"cast", "catter"})   ? Flow::kFromRoot
         : is_any({"educe", "ather"}) ? Flow::kToRoot
                                      : Flow::kUnknown;
}

class SideReader : public Observer {
 public:
  SideReader(const ClockLinks::Source& source, Sorter<Side>& sides, std::mutex& mutex)
      : source_(source), sides_(sides), mutex_(mutex) {}

  void OnPolls(const Polls& polls) override { time_in_calls += polls.total; }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    if (call.result != 0) return;
    uint64_t bytes = 0, awaited = 0;
    for (const Transfer& transfer : communication.transfers) {
      if (!transfer.IsAwaited()) continue;
      bytes += transfer.bytes;
      awaited += !transfer.IsSend();
    }
    const size_t before = held_.size();
    for (const Transfer& transfer : communication.transfers) {
      Side side{.start = OnNode(call.Start()),
                .end = OnNode(call.end),
                .node = source_.node,
                .size = static_cast<uint8_t>(std::bit_width(bytes)),
                .arrives = transfer.Arrives(),
                .waits = transfer.IsAwaited() && !call.open,
                .is_sole = awaited == 1};
      if (Identify(transfer, side)) held_.push_back(side);
    }
    if (held_.size() == before) return;
    has_sides = true;
    time_in_calls += call.end - call.Start();
    if (held_.size() >= kMostHeld) End();
  }

  void End() override {
    const std::lock_guard lock(mutex_);
    for (const Side& side : held_) sides_.Add(side);
    held_.clear();
  }

  bool has_sides = false;
  uint64_t time_in_calls = 0;

 private:
  static constexpr size_t kMostHeld = 4096;

  RunTime OnNode(RunTime time) const {
    return source_.fit != nullptr ? time + source_.fit->CorrectionAt(time) : time;
  }

  bool Identify(const Transfer& transfer, Side& side) const {
    if (!transfer.number) return false;
    const Rank own = source_.trace->process.rank;
    side.id = {transfer.label->communicator, *transfer.number};
    if (transfer.IsCollective()) {
      side.flow = FlowOf(transfer);
      side.is_root = transfer.peer == own;
      return transfer.IsSynchronising() || transfer.peer;
    }
    // A neighbourhood collective need not wait for an empty block.
    const bool is_empty_block =
        transfer.IsSend() && transfer.tag == format::kFirstImpliedTag && transfer.bytes == 0;
    if (!transfer.peer || !transfer.IsMessage() || is_empty_block) return false;
    side.flow = Flow::kFromRoot;
    side.is_root = transfer.IsSend();
    side.id.sender = side.is_root ? own : *transfer.peer;
    side.id.receiver = side.is_root ? *transfer.peer : own;
    side.id.tag = transfer.tag.value_or(0);
    side.id.is_message = true;
    return true;
  }

  const ClockLinks::Source& source_;
  Sorter<Side>& sides_;
  std::mutex& mutex_;
  std::vector<Side> held_;
};

void KeepLeast(auto& values, auto key, int64_t value) {
  int64_t& least = values.try_emplace(key, value).first->second;
  least = std::min(least, value);
}

Sorter<Side> Redistribute(Sorter<Side> own, Team& team) {
  Sorter<Side> received;
  own.Sort();
  team.Exchange(
      [&](const Team::Send& send) {
        own.ForEach([&](const Side& side) {
          send((side.id.number + Raw(side.id.sender)) % team.Size(),
               {reinterpret_cast<const char*>(&side), sizeof side});
        });
      },
      [&](std::string_view block) {
        Side side{};
        std::memcpy(&side, block.data(), sizeof side);
        received.Add(side);
      });
  return received;
}

void Link(const Side& first, const Side& second, bool is_meeting, ClockLinks& links) {
  if (!first.arrives || !second.waits || first.node == second.node) return;
  const Precedence point{first.start, second.end, second.Took(),
                         second.size, is_meeting, second.is_sole && first.flow != Flow::kToRoot};
  ClockLink& link = links.all[{first.node, second.node}];
  link.all.Add(point, links.most_points);
  if (!is_meeting) KeepLeast(links.quickest, std::pair(false, second.size), point.took);
  if (is_meeting || (point.took > ClockLinks::kSlowestLatency && first.flow != Flow::kAmongAll)) {
    link.long_calls.Add(point, links.most_points);
  }
}

// Linking all members with all would take quadratic time. The one that spent the least time in the
// collective most likely came last, and so has the links that matter.
void LinkMeeting(std::span<const Side> sides, ClockLinks& links) {
  const Side& quickest = *std::ranges::min_element(
      sides, {}, [](const Side& side) { return std::pair(!side.waits, side.Took()); });
  const Side& last = *std::ranges::max_element(sides, {}, [&](const Side& side) {
    return std::pair(side.arrives && side.node == quickest.node, side.start);
  });
  if (!quickest.waits) return;
  KeepLeast(links.quickest, std::pair(true, quickest.size), quickest.Took());
  for (Side side : sides) {
    side.size = quickest.size;
    // A quick wait for a request says nothing of when that began, but a long one has waited.
    const bool met = (quickest.arrives && side.arrives) ||
                     side.Took() > 2 * quickest.Took() + ClockLinks::kSlowestLatency;
    Link(last, side, met, links);
    Link(side, quickest, false, links);
  }
}

void LinkTransfer(std::span<const Side> sides, ClockLinks& links) {
  const auto is_among_all = [](const Side& side) { return side.flow == Flow::kAmongAll; };
  if (std::ranges::all_of(sides, is_among_all)) return LinkMeeting(sides, links);
  for (const Side& root : sides) {
    if (!root.is_root) continue;
    for (const Side& side : sides) {
      if (side.is_root) continue;
      if (root.flow == Flow::kFromRoot) Link(root, side, false, links);
      if (side.flow == Flow::kToRoot) Link(side, root, false, links);
    }
  }
}

void Widen(Tightest& tightest, int stretch_bits) {
  const std::vector<Precedence> points = std::exchange(tightest.points, {});
  tightest.stretch_bits = stretch_bits;
  for (const Precedence& point : points) tightest.Add(point, SIZE_MAX);
}

}  // namespace

void Tightest::Add(const Precedence& point, size_t most_points) {
  const auto stretch = [&](const Precedence& one) { return Raw(one.after) >> stretch_bits; };
  const auto place = std::ranges::lower_bound(points, stretch(point), {}, stretch);
  if (place == points.end() || stretch(*place) != stretch(point)) {
    points.insert(place, point);
  } else if (std::pair(point.Lead(), point) > std::pair(place->Lead(), *place)) {
    *place = point;
  }
  while (points.size() > most_points) Widen(*this, stretch_bits + 1);
}

void Tightest::Merge(const Tightest& other, size_t most_points) {
  Widen(*this, std::max(stretch_bits, other.stretch_bits));
  for (const Precedence& point : other.points) Add(point, most_points);
}

int64_t ClockLinks::Transit(const Precedence& point) const {
  const int64_t seen = quickest.at({point.is_meeting, point.size});
  if (point.is_meeting) return seen;
  // Every call of this size may have waited.
  return std::min(seen, kSlowestLatency + (kSlowestNsPerByte << std::min<int>(point.size, 50)));
}

bool ClockLinks::Waited(const Precedence& point) const {
  return point.is_meeting || point.took - kSlowestLatency > 2 * Transit(point);
}

void ClockLinks::Merge(const ClockLinks& other) {
  for (const auto& [nodes, link] : other.all) {
    all[nodes].all.Merge(link.all, most_points);
    all[nodes].long_calls.Merge(link.long_calls, most_points);
  }
  for (const auto& [kind, time] : other.quickest) KeepLeast(quickest, kind, time);
  for (const auto& [node, time] : other.least_time) KeepLeast(least_time, node, time);
}

ClockLinks ClockLinks::Find(std::span<const Source> sources, uint32_t nodes, Team& team) {
  ClockLinks links{.most_points =
                       std::clamp(kPointsInAll / nodes / nodes, kFewestPoints, kMostPoints)};
  Sorter<Side> sides;
  std::mutex mutex;
  ParallelFor(sources.size(), [&](size_t i) {
    if (i % team.Size() != team.Index()) return;
    SideReader reader(sources[i], sides, mutex);
    ReadTransfers(*sources[i].trace, reader);
    const std::lock_guard lock(mutex);
    if (!reader.has_sides) return;
    KeepLeast(links.least_time, sources[i].node,
              std::min<uint64_t>(reader.time_in_calls, kMaxDuration));
  });
  if (team.Size() > 1) sides = Redistribute(std::move(sides), team);

  sides.Sort();
  for (std::vector<Side> transfer; sides.Front() != nullptr; transfer.clear()) {
    const Side::Id id = sides.Front()->id;
    for (; sides.Front() != nullptr && sides.Front()->id == id; sides.Pop()) {
      transfer.push_back(*sides.Front());
    }
    LinkTransfer(transfer, links);
  }
  team.Pool(links);
  return links;
}

}  // namespace gpuprof
