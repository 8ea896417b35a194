#include "viewer-export/reports/advice/losses.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

namespace gpuprof::advice {
namespace {

constexpr uint64_t kFloorPercent = 3;

using CallPath = std::vector<std::string_view>;

// In a sorted set, the path that shares most with another is next to it.
std::vector<Name> TellingCallers(const Cost& cost, const std::set<CallPath>& of_its_line) {
  const CallPath own = cost.Callers();
  const auto found = of_its_line.find(own);
  size_t telling = 0;
  const auto tell_from = [&](const CallPath& other) {
    const size_t shared = std::ranges::mismatch(own, other).in1 - own.begin();
    telling = std::max(telling, std::min(shared + 1, own.size()));
  };
  if (found != of_its_line.begin()) tell_from(*std::prev(found));
  if (std::next(found) != of_its_line.end()) tell_from(*std::next(found));
  std::vector<Name> callers;
  while (telling > 0) callers.emplace_back(own[--telling]);
  return callers;
}

using Line = std::pair<Name, Name>;  // A site with its callers.

Line LineOf(const Cost& cost) { return {cost.site, cost.callers}; }

// A loop's last checkpoint comes after its last GPU work, and is no part of the shutdown. Such a
// line has more time within the work than after it, and next to none before.
std::set<Line> LastTurnsOfLoops(const Graph& graph, const CriticalPath& path) {
  struct Times {
    uint64_t before = 0, within = 0, after = 0;
  };
  const CommonTime end = graph.Working().end;
  std::map<Line, Times> lines;
  for (const PathRow& row : path.Rows()) {
    Times& times = lines[LineOf(graph.Costs()[row.key.cost])];
    (row.key.is_working ? times.within : row.end > end ? times.after : times.before) += row.time;
  }
  std::set<Line> last_turns;
  for (const auto& [line, times] : lines) {
    if (times.after <= times.within && times.before < times.after / 10) last_turns.insert(line);
  }
  return last_turns;
}

// Of "function (file:line)". Any other place is returned whole.
std::string_view FileAndLineOf(std::string_view place) {
  const size_t opening = place.rfind(" (");
  const bool has_line = place.ends_with(')') && opening != place.npos &&
                        place.find(':', opening) != place.npos &&
                        std::isdigit(place.end()[-2]) != 0;
  return has_line ? place.substr(opening + 2, place.size() - opening - 3) : place;
}

std::string_view FileOf(std::string_view place) {
  const std::string_view line = FileAndLineOf(place);
  return line.substr(0, line.rfind(':'));
}

// A line in another file than its caller is most often a helper's, and not the one to change.
std::string CallersToShow(const Loss& loss) {
  std::string text;
  for (const Name caller : loss.callers)
    text += (text.empty() ? "" : std::string(kCalls)) + std::string(caller.View());
  const CallPath all = loss.cost.Callers();
  const auto outside = std::ranges::find_if(all, [&](std::string_view caller) {
    return FileOf(caller) != FileOf(loss.cost.site.View());
  });
  return text.empty() && outside != all.end() ? std::string(*outside) : text;
}

// The values of `text_of` that have over a third of the time at the heaviest site, after `lead`.
std::string MostOf(const Group& group, std::string_view lead, const auto& text_of) {
  const Name site = group.Heaviest().cost.site;
  std::map<std::string, uint64_t> times;
  uint64_t all = 0;
  for (const Loss* loss : group.members) {
    if (loss->cost.site != site) continue;
    times[std::string(text_of(*loss))] += loss->row.time;
    all += loss->row.time;
  }
  std::string text;
  for (const auto& [part, time] : times) {
    if (!part.empty() && 3 * time > all) text += std::string(text.empty() ? lead : " and ") + part;
  }
  return text;
}

}  // namespace

std::pair<Name, uint64_t> Group::Largest(const std::function<Name(const Loss&)>& key_of) const {
  std::map<Name, uint64_t> times;
  for (const Loss* loss : members) times[key_of(*loss)] += loss->row.time;
  times.erase(Name());
  std::pair<Name, uint64_t> largest;
  for (const auto& entry : times) {
    if (entry.second > largest.second) largest = entry;
  }
  return largest;
}

uint64_t Group::TimeOf(const std::function<bool(const Loss&)>& test) const {
  uint64_t part = 0;
  for (const Loss* loss : members) part += test(*loss) ? loss->row.time : 0;
  return part;
}

uint64_t Group::Waits() const {
  uint64_t waits = 0;
  for (const Loss* loss : members) waits += loss->row.waits;
  return waits;
}

uint64_t Group::Excursions() const {
  std::vector<Loss*> heaviest = members;
  std::ranges::stable_sort(heaviest, std::greater(), [](Loss* loss) { return loss->row.time; });
  uint64_t excursions = 0, covered = 0;
  for (const Loss* loss : heaviest) {
    if (10 * covered >= 9 * time) break;
    covered += loss->row.time;
    excursions += loss->row.excursions;
  }
  return excursions;
}

const Loss& Group::Heaviest() const {
  const Name site = Largest(SiteKey).first;
  std::map<std::pair<State, bool>, uint64_t> times;
  const auto sort_of = [](const Loss* loss) {
    return std::pair(loss->cost.state, loss->cost.is_before);
  };
  for (const Loss* loss : members)
    times[sort_of(loss)] += loss->cost.site == site ? loss->row.time : 0;
  return **std::ranges::max_element(members, {}, [&](const Loss* loss) {
    return std::tuple(loss->cost.site == site, times[sort_of(loss)], loss->row.time);
  });
}

Losses::Losses(const Graph& graph, const CriticalPath& path, std::vector<RankRow> ranks,
               const ParallelRegions& regions, bool has_steps)
    : graph_(graph),
      ranks_(std::move(ranks)),
      regions_(regions),
      has_gpu_work_(graph.HasGpuWork()),
      has_steps_(has_steps),
      duration_(path.Duration()),
      floor_(std::max<uint64_t>(duration_ / 100 * kFloorPercent, 1)) {
  std::map<Name, std::set<CallPath>> call_paths;  // By site.
  for (CostId id = 0; id < graph.Costs().Size(); ++id)
    call_paths[CostOf(id).site].insert(CostOf(id).Callers());
  const std::set<Line> last_turns = LastTurnsOfLoops(graph, path);
  for (const PathRow& row : path.Rows()) {
    const Cost& cost = CostOf(row.key.cost);
    if (cost.is_start_up || !(row.key.is_working || last_turns.contains(LineOf(cost)))) {
      start_up_.push_back(&row);
      continue;
    }
    // The user cannot mend how a library's threads wait for each other.
    if (row.Placed() != row.key.cost && cost.state == State::kLock) continue;
    if (row.key.cost != CostTable::kNotRecorded && cost.form != Cost::Form::kOpen)
      losses_.push_back({cost, row, TellingCallers(cost, call_paths[cost.site])});
  }
}

bool Losses::ChangesStartUp(const Scenario& scenario) const {
  uint64_t changed = 0;
  for (const PathRow* row : start_up_) {
    const Effect effect = scenario.On(CostOf(row->key.cost), has_gpu_work_);
    changed += (row->key.is_working ? effect.while_working : effect.own) != 1 ? row->time : 0;
  }
  return changed > duration_ / 1000;
}

Name Losses::LeadingSite(const Group& group) const {
  return group
      .Largest([&](const Loss& loss) {
        const CostId wait = loss.row.leaders_cost;
        return (wait != CostTable::kNotRecorded ? CostOf(wait) : loss.cost).site;
      })
      .first;
}

void Losses::Explain(const Group& group, const std::vector<Scale>& scales) {
  group.Explain();
  for (const Scale& scale : scales) explained_.emplace_back(scale).factor = 1;
}

std::vector<Group> Losses::GroupBy(const Test& test, const KeyOf& key_of) {
  std::map<Name, Group> by_key;
  for (Loss& loss : losses_) {
    if (loss.is_explained || !test(loss)) continue;
    Group& group = by_key[key_of(loss)];
    group.time += loss.row.time;
    group.members.push_back(&loss);
  }
  std::vector<Group> groups;
  for (auto& [key, group] : by_key) groups.emplace_back(std::move(group)).key = key;
  std::ranges::stable_sort(groups, std::greater(), &Group::time);
  return groups;
}

void Losses::SetAside(const Test& test, const Scale& kept) {
  bool has_any = false;
  for (Loss& loss : losses_) {
    if (test(loss)) has_any = loss.is_set_aside = true;
  }
  if (has_any) set_aside_.push_back(kept);
}

Group Losses::All(const Test& test) {
  std::vector<Group> groups = GroupBy(test, [](const Loss&) { return Name(); });
  return groups.empty() ? Group() : std::move(groups[0]);
}

CostTable::Uses Losses::UsesOf(const std::function<bool(const Cost&)>& test) const {
  CostTable::Uses all;
  for (CostId id = 0; id < graph_.Costs().Size(); ++id) {
    const CostTable::Uses& uses = graph_.Costs().UsesOf(id);
    if (uses.count != 0 && test(CostOf(id))) all.Add(uses);
  }
  return all;
}

std::map<std::pair<Name, Name>, CostTable::Uses> Losses::CallsTo(bool (*test)(Name call)) const {
  std::map<std::pair<Name, Name>, CostTable::Uses> calls;
  for (CostId id = 0; id < graph_.Costs().Size(); ++id) {
    const Cost& cost = CostOf(id);
    const CostTable::Uses& uses = graph_.Costs().UsesOf(id);
    if (uses.count != 0 && cost.form == Cost::Form::kPlain && test(cost.call))
      calls[{cost.site, cost.call}].Add(uses);
  }
  return calls;
}

std::string AsOption(Name place) { return std::string(FileAndLineOf(place.View())); }

std::string AsCallPath(const Loss& loss) {
  std::string path;
  for (const Name caller : loss.callers) path += AsOption(caller) + std::string(kCalls);
  return path + AsOption(loss.cost.site);
}

std::string Surroundings(const Group& group) {
  const auto [range, time] = group.Largest([](const Loss& loss) { return loss.cost.range; });
  const bool is_site = group.Heaviest().cost.site.View().starts_with('[');
  return MostOf(group, ", inside ", [](const Loss& loss) { return loss.cost.callee.View(); }) +
         MostOf(group, ", called from ", CallersToShow) +
         (2 * time <= group.time || is_site ? "" : fmt::format(", in \"{}\"", range.View()));
}

}  // namespace gpuprof::advice
