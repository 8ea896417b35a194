#include "inject/sampler/short_processes.h"

#include "inject/linking/base_name.h"
#include "inject/sampler/pseudo_samples.h"
#include "inject/session/family_page.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

constexpr const char* kTallyVariable = "GPROF_INTERNAL_TALLY";

using NameWords = std::array<uint64_t, 4>;

struct Tally {
  struct Row {
    std::atomic<uint64_t> name[std::tuple_size_v<NameWords>];
    std::atomic<uint64_t> cpu_ns;
  };
  uint64_t key;
  Row rows[100];  // The last has no name, and takes the programs for which there is no room.
};

constinit Tally* tally = nullptr;
constinit NameWords own_name{};
constinit bool takes_over = false;

// Processes share a tally only if their time would go to the same place in a report.
uint64_t KeyOf(const Plan& plan) {
  const ProcessInfo& process = plan.process;
  return std::hash<std::string>()(process.host + "," + process.run + "," + process.lineage + "," +
                                  std::to_string(process.rank) + "," + plan.output.folder);
}

void Start() {
  if (!PseudoSamples::AreWanted()) return;
  BaseName(ThePlan().process.command[0])
      .copy(reinterpret_cast<char*>(own_name.data()), sizeof own_name - 1);
  tally = JoinFamilyPage<Tally>(kTallyVariable, KeyOf(ThePlan()));
}

// A name is claimed word by word. Its words are stored inverted, so that none of them is 0.
bool Claims(Tally::Row& row) {
  for (size_t i = 0; i < own_name.size(); ++i) {
    uint64_t found = 0;
    if (!row.name[i].compare_exchange_strong(found, ~own_name[i]) && found != ~own_name[i]) {
      return false;
    }
  }
  return true;
}

Tally::Row& OwnRow() {
  return *std::find_if(std::begin(tally->rows), std::end(tally->rows) - 1, Claims);
}

void EmitRow(PseudoSamples& samples, Tally::Row& row) {
  const uint64_t cpu_ns = row.cpu_ns.exchange(0);
  if (cpu_ns == 0) return;
  NameWords words{};
  for (size_t i = 0; i < words.size(); ++i) words[i] = row.name[i] != 0 ? ~row.name[i] : 0;
  const auto* name = reinterpret_cast<const char*>(words.data());
  const std::string_view program(name, strnlen(name, sizeof words));
  samples.Add({"[short processes", program.empty() ? "" : ": ", program, "]"}, cpu_ns);
}

void EmptyTally(format::Ending /*reason*/) {
  // Processes that went on by exec may have filled the tally too.
  if (!takes_over && !(TheRecorder()->KeepsTrace() && TakesOverShortProcesses(0))) return;
  PseudoSamples samples;
  for (Tally::Row& row : tally->rows) EmitRow(samples, row);
}

}  // namespace

bool TakesOverShortProcesses(uint64_t cpu_ns) {
  if (tally == nullptr) return false;
  for (const Tally::Row& row : tally->rows) cpu_ns += row.cpu_ns;
  return takes_over = cpu_ns >= kDormantCpu;
}

void CountShortProcess(uint64_t cpu_ns) {
  if (tally != nullptr && cpu_ns != 0) OwnRow().cpu_ns += cpu_ns;
}

void UncountShortProcess(uint64_t cpu_ns) {
  if (tally == nullptr || cpu_ns == 0) return;
  std::atomic<uint64_t>& total = OwnRow().cpu_ns;
  uint64_t seen = total;
  while (!total.compare_exchange_weak(seen, seen - std::min(seen, cpu_ns))) {
  }
}

constinit const SourceHooks kShortProcessHooks{.start = Start, .stop = EmptyTally};

}  // namespace gpuprof
