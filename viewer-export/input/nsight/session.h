// What the readers of Nsight's tables share: its strings, clock, ids and call chains.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "viewer-export/input/foreign/recording.h"
#include "viewer-export/input/nsight/tables.h"

namespace gpuprof::foreign {

class Session {
 public:
  using Visit = std::function<void(const TableRow& row, Item& item)>;

  Session(Tables& its_tables, Recording& its_recording);

  // As Tables::ForEach. A table that nothing reads is reported as left out.
  void ForEach(std::string_view table, const std::function<void(const TableRow&)>& visit,
               std::string_view clause = "");
  // Gives each row as an item with its times, process and thread. A row whose times make no sense
  // is counted and passed over.
  void ForEachEvent(std::string_view table, const Visit& visit, std::string_view clause = "");

  Name String(int64_t id) const;
  Name String(const TableRow& row, const char* column) const;
  // A setting of the capture or the export, or a property of the machine. "" if it is not there.
  std::string_view Setting(const std::string& name) const;
  int64_t NumberSetting(const std::string& name) const;

  int64_t TimeOf(int64_t stored) const;
  uint32_t ProcessOf(int64_t global_id);
  // Tables of names list every process on the machine, most of which have no events.
  std::optional<uint32_t> FindProcess(int64_t pid) const;
  static uint32_t PidOf(int64_t global_id) { return global_id >> 24 & 0xFFFFFF; }
  static Tid TidOf(int64_t global_id) { return static_cast<Tid>(global_id & 0xFFFFFF); }

  StackRef Chain(std::string_view table, int64_t id);
  // The same without its innermost frame, which is the call itself.
  StackRef CallersIn(std::string_view table, int64_t id);

  void Finish();  // Reports what was damaged or left out.

  Tables& tables;
  Recording& recording;
  bool is_ours = false;  // It is an export of gpuprof's.

 private:
  void ReadSettings();
  FrameRef FrameOf(const TableRow& row);

  std::unordered_map<int64_t, std::string> strings_;
  mutable std::unordered_map<int64_t, Name> names_;  // Of the strings that are used.
  std::map<std::string, std::string> settings_;
  int64_t shift_ = 0, system_clock_ = 0, duration_ = 0;
  std::unordered_map<uint32_t, uint32_t> processes_;  // By pid.
  std::map<std::string_view, std::vector<std::pair<int64_t, StackRef>>> chains_;
  std::map<std::array<int64_t, 5>, FrameRef> frames_;
  std::set<std::string, std::less<>> read_;
  std::map<std::string, uint64_t> untimed_;
};

void ReadCuda(Session& session);
void ReadRangesAndSamples(Session& session);
void ReadMpi(Session& session);
void ReadOurTables(Session& session);

// By Nsight's number for it.
format::Memory MemoryKindOf(std::optional<int64_t> kind);

}  // namespace gpuprof::foreign
