#include "tests/replay/recording.h"

#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

namespace gpuprof::replay {
namespace {

// zlib passes a file that is not compressed straight through.
std::string ReadWholeFile(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error(std::strerror(errno));
  std::string content;
  std::vector<char> chunk(1 << 20);
  int bytes = 0;
  while ((bytes = gzread(file.get(), chunk.data(), chunk.size())) > 0) {
    content.append(chunk.data(), bytes);
  }
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error == Z_ERRNO) throw std::runtime_error(std::strerror(errno));
  if (error != Z_OK) throw std::runtime_error("the gzip data is damaged or cut short");
  return content;
}

// An operation goes to the process that launched it: of the calls with its correlation id, the
// nearest in time. One without a launch follows its device's other work.
void PlaceOperations(Recording& recording) {
  if (recording.unplaced.empty()) return;
  if (recording.processes.empty()) recording.processes["gpu"];
  Process* fallback = &recording.processes.begin()->second;
  std::unordered_multimap<uint32_t, std::pair<Process*, int64_t>> launches;
  for (auto& [id, process] : recording.processes) {
    if (process.calls.size() > fallback->calls.size()) fallback = &process;
    for (const ApiCall& call : process.calls) {
      if (call.correlation != 0) launches.insert({call.correlation, {&process, call.start}});
    }
  }
  std::map<uint32_t, Process*> device_users;
  std::vector<Operation> unlaunched;
  for (const Operation& operation : recording.unplaced) {
    Process* owner = nullptr;
    int64_t nearest = standin::kNever;
    for (auto [launch, end] = launches.equal_range(operation.correlation); launch != end;
         ++launch) {
      const int64_t distance = std::abs(operation.start - launch->second.second);
      if (distance < nearest) std::tie(owner, nearest) = std::pair(launch->second.first, distance);
    }
    (owner != nullptr ? owner->operations : unlaunched).push_back(operation);
    if (owner != nullptr) device_users.try_emplace(operation.device, owner);
  }
  for (const Operation& operation : unlaunched) {
    Process* user = device_users.try_emplace(operation.device, fallback).first->second;
    user->operations.push_back(operation);
  }
  recording.unplaced.clear();
}

}  // namespace

const char* Intern(const std::string& text) {
  static auto& texts = *new std::unordered_set<std::string>;
  return texts.insert(text).first->c_str();
}

Recording ReadRecording(const std::string& path) {
  std::string content = ReadWholeFile(path);
  const size_t first = content.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  const bool json = first != std::string::npos && (content[first] == '{' || content[first] == '[');
  if (!json && !content.starts_with("SQLite format 3")) {
    throw std::runtime_error(
        "not a Kineto JSON trace or an Nsight Systems SQLite export "
        "(`nsys export -t sqlite` makes one from a .nsys-rep file)");
  }
  Recording recording = json ? ReadKineto(content) : ReadNsight(content);
  PlaceOperations(recording);
  return recording;
}

}  // namespace gpuprof::replay
