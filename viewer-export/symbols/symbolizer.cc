#include "viewer-export/symbols/symbolizer.h"

#include <fmt/core.h>

#include <climits>
#include <optional>
#include <set>
#include <unordered_map>

#include "viewer-export/symbols/demangle.h"
#include "viewer-export/symbols/dwarf_index.h"
#include "viewer-export/symbols/find_binary.h"

namespace gpuprof {

class Symbolizer::Binary {
 public:
  Binary(const Module& module, const SymbolPaths& paths) : module_(module), paths_(paths) {}

  const SourceFrames* Resolve(uint64_t address) {
    const std::lock_guard lock(mutex_);
    Load();
    if (!found_.binary && !found_.debug_file) return nullptr;
    SourceFrames& frames = frames_[address];
    if (frames.empty()) frames = Lookup(address);
    return &frames;
  }

  bool SawOtherBuild() {
    const std::lock_guard lock(mutex_);
    Load();
    return found_.saw_other_build;
  }

 private:
  void Load() {
    if (std::exchange(loaded_, true)) return;
    found_ = FindBinary(module_, paths_);
    ElfFile* file = found_.debug_file ? found_.debug_file.get() : found_.binary.get();
    if (file != nullptr && file->DebugInfo() != nullptr) index_.emplace(file->DebugInfo());
  }

  SourceFrames Lookup(uint64_t address) {
    SourceFrames frames = index_ ? index_->Lookup(address) : SourceFrames();
    if (frames.empty()) frames.emplace_back();
    // The symbol outranks debug information, so that a function has one name with and without it.
    std::string_view symbol = found_.debug_file ? found_.debug_file->SymbolAt(address) : "";
    if (symbol.empty() && found_.binary) symbol = found_.binary->SymbolAt(address);
    if (!symbol.empty()) frames[0].function = Name(PlainFunctionName(symbol));
    if (frames[0].function.Empty()) {
      if (found_.binary && found_.binary->IsInPlt(address)) return {{Name(kPltStub)}};
      // Its start gathers the samples of a function that has no name in one row.
      frames[0].function =
          OffsetName(module_, found_.binary ? found_.binary->FunctionStart(address) : address);
      if (found_.binary && found_.binary->PausesAt(address)) {
        frames[0].function = Name(fmt::format("{}{}", frames[0].function.View(), kSpinMark));
      }
    }
    return frames;
  }

  const Module& module_;
  const SymbolPaths& paths_;
  std::mutex mutex_;
  bool loaded_ = false;
  FoundBinary found_;
  std::optional<DwarfIndex> index_;
  std::unordered_map<uint64_t, SourceFrames> frames_;
};

Name OffsetName(const Module& module, uint64_t address) {
  return Name(fmt::format("{}+{:#x}", module.FileName().substr(0, NAME_MAX), address));
}

Name RecordedName(const RecordedFunctions& recorded, const Module& module, uint64_t address) {
  const auto functions = recorded.find(module);
  if (functions == recorded.end()) return OffsetName(module, address);
  const auto after = functions->second.upper_bound(address);
  if (after == functions->second.begin()) return OffsetName(module, address);
  const auto& [start, function] = *std::prev(after);
  return address - start < function.size ? Name(PlainFunctionName(function.symbol))
                                         : OffsetName(module, address);
}

Name GeneratedCodeName(const RecordedFunctions& recorded, uint64_t address) {
  constexpr int kMostNeighbours = 256;
  const auto functions = recorded.find(Module{});
  if (functions == recorded.end()) return {};
  std::set<std::string_view> names;
  auto entry = functions->second.upper_bound(address);
  for (int i = 0; i < kMostNeighbours && entry != functions->second.begin(); ++i) {
    const auto& [start, function] = *--entry;
    if (address - start < function.size) names.insert(function.symbol);
  }
  if (names.empty() || names.size() > 2) return {};
  const auto plain = [](std::string_view name) {
    return name.starts_with("_Z") ? std::string(PlainFunctionName(name)) : std::string(name);
  };
  const std::string first = plain(*names.begin());
  return Name(names.size() == 1 ? first : fmt::format("{} or {}", first, plain(*names.rbegin())));
}

Symbolizer::Symbolizer(SymbolPaths paths) : paths_(std::move(paths)) {}
Symbolizer::~Symbolizer() = default;

Symbolizer::Binary& Symbolizer::BinaryOf(const Module& module) {
  const std::lock_guard lock(mutex_);
  auto& [key, binary] = *binaries_.try_emplace(module).first;
  if (!binary) binary = std::make_unique<Binary>(key, paths_);
  return *binary;
}

const SourceFrames* Symbolizer::Resolve(const Module& module, uint64_t address) {
  return BinaryOf(module).Resolve(address);
}

std::string Symbolizer::Problem(const Module& module, const RecordedFunctions& recorded) {
  const char* cause = !BinaryOf(module).SawOtherBuild() ? "is missing"
                      : module.build_id.empty()
                          ? "has no build id, and its size or time has changed"
                          : "has been rebuilt";
  const char* effect = recorded.contains(module)
                           ? "its functions show without lines or inlined calls"
                           : "its frames show as offsets";
  return fmt::format("{} {}, so {}; give the folder of the build that ran with --symbols",
                     module.path, cause, effect);
}

}  // namespace gpuprof
