#include "viewer-export/input/nsight/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "collector/format/call_names.h"
#include "viewer-export/symbols/demangle.h"

namespace gpuprof::foreign {
namespace {

// Each launcher's variables for the rank and the size. torchrun's come first, as it runs under
// others.
constexpr std::pair<const char*, const char*> kRankVariables[] = {
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"PMIX_RANK", ""},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

std::optional<int64_t> LeadingNumber(std::string_view text) {
  int64_t number = 0;
  const bool has_one = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return has_one ? std::optional(number) : std::nullopt;
}

// These describe the others, or the profiler itself.
bool HoldsNoEvents(std::string_view table) {
  return format::StartsWithAny(
      table, {"ENUM_", "TARGET_INFO_", "META_DATA_", "ANALYSIS_", "NVTX_PAYLOAD_", "NVTX_SCOPES",
              "ProcessStreams", "PROFILER_OVERHEAD", "GENERIC_EVENT_", "OSRT_", "sqlite_",
              "SAMPLING_CALLCHAINS", "CUDA_CALLCHAINS", "GPUPROF_CALLCHAINS", "MPI_", "NIC_ID_MAP",
              "EXPORT_META_DATA", "UnwindMethodType"});
}

}  // namespace

Session::Session(Tables& its_tables, Recording& its_recording)
    : tables(its_tables), recording(its_recording) {
  ForEach("StringIds", [&](const TableRow& row) { strings_[row["id"]] = row.Bytes("value"); });
  ReadSettings();
  is_ours = Setting("EXPORT_PRODUCT_NAME") == "gpuprof";
  if (is_ours) recording.importer = format::Importer::kSqliteExport;
  shift_ = NumberSetting("EXPORT_CONFIG_TIME_SHIFT");
  ForEach("TARGET_INFO_SESSION_START_TIME", [&](const TableRow& row) {
    recording.epoch = std::clamp(row["utcEpochNs"], -kLatestTime, kLatestTime);
    if (!is_ours) system_clock_ = std::clamp<int64_t>(row["systemClockNs"], 0, kLatestTime);
  });
  ForEach("ANALYSIS_DETAILS", [&](const TableRow& row) {
    duration_ = std::clamp<int64_t>(row["duration"], 0, kLatestTime);
  });
}

// The environment may hold secrets, so only the rank and the size are kept of it.
void Session::ReadSettings() {
  std::map<std::string, int64_t, std::less<>> numbers;
  for (const char* table :
       {"EXPORT_META_DATA", "META_DATA_EXPORT", "META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV"}) {
    ForEach(table, [&](const TableRow& row) {
      const std::string name(row.Bytes("name"));
      const std::string_view value = row.Bytes("value");
      if (!name.ends_with("ENVIRONMENT_VARIABLE")) return void(settings_[name] = value);
      const size_t equals = value.find('='), start = value.find_first_not_of("=\"", equals);
      if (const auto number = LeadingNumber(value.substr(std::min(start, value.size())))) {
        numbers.emplace(value.substr(0, equals), std::clamp<int64_t>(*number, 0, INT32_MAX));
      }
    });
  }
  for (const auto& [rank, size] : kRankVariables) {
    if (!numbers.contains(rank)) continue;
    recording.stated_rank = static_cast<Rank>(numbers[rank]);
    recording.stated_world_size = numbers[size];
    return;
  }
}

std::string_view Session::Setting(const std::string& name) const {
  const auto found = settings_.find(name);
  return found != settings_.end() ? found->second : std::string_view();
}

int64_t Session::NumberSetting(const std::string& name) const {
  return LeadingNumber(Setting(name)).value_or(0);
}

Name Session::String(int64_t id) const {
  const auto [name, is_new] = names_.try_emplace(id);
  if (const auto text = is_new ? strings_.find(id) : strings_.end(); text != strings_.end()) {
    name->second = Name(text->second);
  }
  return name->second;
}

Name Session::String(const TableRow& row, const char* column) const {
  const std::optional<int64_t> id = row.Find(column);
  return id ? String(*id) : Name();
}

uint32_t Session::ProcessOf(int64_t global_id) {
  const uint32_t pid = PidOf(global_id);
  const auto [found, is_new] = processes_.try_emplace(pid);
  if (is_new) {
    found->second = recording.ProcessIndex(std::to_string(pid));
    recording[found->second].process.pid = Pid{pid};
    recording[found->second].process.host = Setting("Hostname");
  }
  return found->second;
}

std::optional<uint32_t> Session::FindProcess(int64_t pid) const {
  const auto found = processes_.find(pid);
  return found != processes_.end() ? std::optional(found->second) : std::nullopt;
}

// A range that was open at exit may have its times on the system's clock, and so far past the end.
int64_t Session::TimeOf(int64_t stored) const {
  constexpr int64_t kSlack = 1'000'000'000;
  const auto time = static_cast<int64_t>(static_cast<uint64_t>(stored) - shift_);
  const bool is_system_time = duration_ != 0 && time > duration_ + kSlack &&
                              time >= system_clock_ && time <= system_clock_ + duration_ + kSlack;
  return is_system_time ? time - system_clock_ : time;
}

void Session::ForEach(std::string_view table, const std::function<void(const TableRow&)>& visit,
                      std::string_view clause) {
  read_.emplace(table);
  tables.ForEach(table, visit, clause);
}

void Session::ForEachEvent(std::string_view table, const Visit& visit, std::string_view clause) {
  ForEach(
      table,
      [&](const TableRow& row) {
        const std::optional<int64_t> start = row.Find("start"), end = row.Find("end");
        Item item{TimeOf(start.value_or(0)), TimeOf(end.value_or(start.value_or(0)))};
        if (!start || item.start < -kLatestTime || item.end > kLatestTime ||
            item.end < item.start || item.end - item.start > kMaxDuration) {
          ++untimed_[std::string(table)];
          return;
        }
        const std::optional<int64_t> thread = row.Find("globalTid");
        item.process = ProcessOf(thread ? *thread : row["globalPid"]);
        item.tid = TidOf(thread.value_or(0));
        visit(row, item);
      },
      clause);
}

FrameRef Session::FrameOf(const TableRow& row) {
  FrameRef& frame = frames_[{row["symbol"], row["module"], row["sourceFile"], row["sourceLine"],
                             row["isUserCode"]}];
  if (frame != FrameRef::kNone) return frame;
  Stacks& stacks = recording.stacks;
  const Name symbol = String(row, "symbol");
  std::string module(String(row, "module").View());
  if (is_ours) {
    const SourceFrame source{symbol, String(row, "sourceFile"),
                             static_cast<uint32_t>(row["sourceLine"])};
    // Whose code a frame is follows from its module, as far as the export does not say otherwise.
    if (row["isUserCode"] == 0 && module != source.file.View())
      module = "/lib/" + module.substr(module.rfind('/') + 1);
    return frame = stacks.OfExport(module, source);
  }
  if (symbol.View() == "[Broken backtraces]") return frame = stacks.Gap(format::kUnwindFailedFrame);
  if (symbol.View() == "[Max depth]") return frame = stacks.Gap(format::kDepthLimitFrame);
  const std::string file = module.substr(module.rfind('/') + 1);
  if (file.starts_with("libToolsInjection")) module = "/lib/" + file;  // It is Nsight's own.
  const Name function =
      row["unresolved"] != 0 || symbol.View().starts_with("0x")
          ? Name(fmt::format("{}+{}", file, symbol.View()))
          : Name(WithoutSignature(symbol.View().substr(0, symbol.View().find('@'))));
  return frame = stacks.Native(module, {function});
}

StackRef Session::Chain(std::string_view table, int64_t id) {
  if (id == 0) return StackRef::kNone;
  const auto [found, is_new] = chains_.try_emplace(table);
  auto& chains = found->second;
  if (is_new) {
    // Both descend, so that the table's own index gives the order, outermost frame first.
    ForEach(
        table,
        [&](const TableRow& row) {
          if (chains.empty() || chains.back().first != row["id"])
            chains.emplace_back(row["id"], StackRef::kNone);
          chains.back().second = recording.stacks.Add(chains.back().second, FrameOf(row));
        },
        "ORDER BY id DESC, stackDepth DESC");
  }
  const auto chain = std::ranges::lower_bound(chains, id, std::greater(),
                                              [](const auto& one) { return one.first; });
  return chain != chains.end() && chain->first == id ? chain->second : StackRef::kNone;
}

StackRef Session::CallersIn(std::string_view table, int64_t id) {
  return recording.stacks[Chain(table, id)].caller;
}

void Session::Finish() {
  ForEach("PROCESSES", [&](const TableRow& row) {
    const auto index = FindProcess(row["pid"]);
    if (!index) return;
    const std::string_view name = row.Bytes("name");
    Process& process = recording[*index].process;
    process.program = name.substr(name.rfind('/') + 1);
    if (process.command.empty()) process.command = process.program;
  });
  ForEach("ThreadNames", [&](const TableRow& row) {
    if (const auto index = FindProcess(PidOf(row["globalTid"]))) {
      recording.Define(*index, format::Kind::kThreadName, {.name = String(row, "nameId")},
                       TidOf(row["globalTid"]));
    }
  });
  std::set<std::string> warnings;
  ForEach("DIAGNOSTIC_EVENT", [&](const TableRow& row) {
    constexpr int64_t kWarning = 2, kError = 3;
    constexpr size_t kMostWarnings = 32;
    const std::string text(row.Bytes("text"));
    const auto has = [&](std::string_view part) { return text.find(part) != text.npos; };
    const bool tells_of_loss =
        has("might have been collected") || has(" lost") || has("dropped") || has("incomplete");
    if ((row["severity"] == kWarning || row["severity"] == kError) && (is_ours || tells_of_loss) &&
        warnings.size() < kMostWarnings) {
      warnings.insert(text);
    }
  });
  for (const std::string& text : warnings) {
    recording.Remark((is_ours ? "when it was exported: " : "Nsight Systems says: ") + text);
  }

  for (const std::string& table : tables.Names()) {
    if (!read_.contains(table) && !HoldsNoEvents(table) && tables.HasRows(table))
      recording.LeaveOut(table);
  }
  for (const auto& [table, count] : untimed_) {
    recording.ReportLoss(
        fmt::format("{}: rows of {} left out because their times make no sense: {}",
                    recording.Path(), table, count));
  }
  if (const std::string damage = tables.Damage(); !damage.empty()) {
    recording.is_cut_short = true;
    recording.ReportLoss(damage);
  }
}

}  // namespace gpuprof::foreign
