#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "viewer-export/model/source_frame.h"
#include "viewer-export/model/stack_table.h"

namespace gpuprof {

// Ends the name of code that has no symbol, where it waits by the CPU's instruction for spinning.
inline constexpr std::string_view kSpinMark = " [spin]";
// The name of the linker's stubs. Stacks leave them out, so their time is their callers'.
inline constexpr std::string_view kPltStub = "[plt]";

struct SymbolPaths {
  std::vector<std::string> folders;  // Of moved binaries and debug files.
  std::string sysroot;               // Stands for "/" of the machine that recorded.
};

// "libfoo.so+0x1a2b", for code that has no name.
Name OffsetName(const Module& module, uint64_t address);

// The name of an address whose binary is gone: the recorder's, or else an offset.
Name RecordedName(const RecordedFunctions& recorded, const Module& module, uint64_t address);

// The name in the process's perf map of an address in no module. Empty if it has none, or so many
// that they say nothing: a trace does not tell which was there when.
Name GeneratedCodeName(const RecordedFunctions& recorded, uint64_t address);

// Names addresses from the binaries on disk. It opens a module when first asked, and remembers
// every answer. Any thread may call it, so all ranks share that work.
class Symbolizer {
 public:
  explicit Symbolizer(SymbolPaths paths = {});
  ~Symbolizer();

  // Null if the build that ran cannot be found. Otherwise not empty, and valid as long as this.
  const SourceFrames* Resolve(const Module& module, uint64_t address);
  // Tells the user why Resolve returns null, and what to do.
  std::string Problem(const Module& module, const RecordedFunctions& recorded);

  bool HasUserPaths() const { return !paths_.folders.empty() || !paths_.sysroot.empty(); }

 private:
  class Binary;
  Binary& BinaryOf(const Module& module);

  SymbolPaths paths_;
  std::mutex mutex_;
  std::map<Module, std::unique_ptr<Binary>> binaries_;
};

}  // namespace gpuprof
