// `gpuprof doctor` judges by trial: it records a small program, and reads the trace back.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "viewer-export/model/process.h"

namespace gpuprof {

// A new, hidden folder that is removed with all it holds.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent);  // Throws Error.
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& Path() const { return path_; }

 private:
  std::filesystem::path path_;
};

struct TrialPlan {
  std::vector<std::string> command;             // kProbeName stands for gpuprof itself.
  std::string library;                          // Empty to run it unrecorded.
  std::vector<std::string> variables;           // "NAME=value", in place of any that is set.
  std::optional<std::filesystem::path> folder;  // To record under, if not a temporary one.
};

struct Trial {
  std::string failure;  // "was ended by ...", or empty if the program ran to its end.
  bool started = false;
  std::map<std::string, std::string> told;  // Its lines of "key value".
  std::vector<std::string> log;             // The library's messages, debug ones too.

  std::optional<Process> process;  // If it left a trace.
  std::vector<std::string> warnings;
  std::vector<int64_t> sample_periods;
  uint64_t gpu_operations = 0;
  bool has_python_frames = false;

  std::string Told(const std::string& key) const;  // Empty if it was not.
};

// Of the user's settings, those that choose what and when to record are left out. Throws Error if
// there is no folder to work in.
Trial RunTrial(const TrialPlan& plan);

// What follows `start` in the first of `lines` that holds it.
std::optional<std::string> TextAfter(const std::vector<std::string>& lines, std::string_view start);

}  // namespace gpuprof
