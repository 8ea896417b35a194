// Names generated code from the process's perf map, /tmp/perf-PID.map, in which a JIT compiler
// lists its functions. The names go into the trace, since that file is soon gone, or another
// process's. For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace gpuprof {

class JitNames {
 public:
  struct Function {
    uint64_t start, size;
    std::string name;
  };

  // A map that was last written before `started_at`, in CLOCK_MONOTONIC, is an earlier process's.
  explicit JitNames(uint64_t started_at) : started_at_(started_at) {}

  // Asks for the name of an address that is in no module.
  void Want(uint64_t address);

  // The functions that hold wanted addresses, each only once. A compiler may list a function long
  // after it has run, so an address stays wanted until then.
  std::vector<Function> Take();

 private:
  struct Entry {
    uint64_t size, name_offset;  // The name stays in the file until it is needed.
    uint32_t name_size;
    bool is_taken;
  };

  void ReadNewLines(int file, uint64_t file_size);
  void AddLine(std::string_view line, uint64_t offset);

  const uint64_t started_at_;
  std::set<uint64_t> wanted_;
  bool has_new_wishes_ = false;
  std::map<uint64_t, Entry> entries_;  // By start. None overlap.
  uint64_t bytes_read_ = 0;
};

}  // namespace gpuprof
