#include "viewer-export/symbols/find_binary.h"

#include <fmt/core.h>

#include <string>
#include <vector>

namespace gpuprof {
namespace {

using Paths = std::vector<std::string>;

std::string FolderOf(const std::string& path) { return path.substr(0, path.rfind('/')); }

bool IsSameBuild(const ElfFile& file, const Module& module) {
  if (!module.build_id.empty()) return file.BuildId() == module.build_id;
  return file.Size() == module.file_size && file.ModifiedAt() == module.modified_at;
}

// Where debuggers keep a build's file under a folder, short of its suffix.
std::string BuildIdPath(const std::string& folder, std::string_view build_id) {
  std::string path = folder + "/.build-id/";
  for (size_t i = 0; i < build_id.size(); ++i) {
    path += fmt::format("{:02x}{}", static_cast<uint8_t>(build_id[i]), i == 0 ? "/" : "");
  }
  return path;
}

Paths BinaryPaths(const Module& module, const SymbolPaths& paths) {
  Paths candidates;
  for (const std::string& folder : paths.folders) {
    candidates.push_back(fmt::format("{}/{}", folder, module.FileName()));
    candidates.push_back(folder + module.path);
    if (!module.build_id.empty()) candidates.push_back(BuildIdPath(folder, module.build_id));
  }
  candidates.push_back(paths.sysroot + module.path);
  return candidates;
}

Paths DebugPaths(const Module& module, const ElfFile* binary, const SymbolPaths& paths) {
  const auto link = binary == nullptr ? std::nullopt : binary->Link();
  const std::string name = link ? link->name : std::string(module.FileName()) + ".debug";
  Paths folders = paths.folders;
  folders.push_back(paths.sysroot + "/usr/lib/debug");

  Paths candidates;
  for (const std::string& folder : folders) {
    if (!module.build_id.empty()) {
      candidates.push_back(BuildIdPath(folder, module.build_id) + ".debug");
    }
    candidates.push_back(fmt::format("{}/{}", folder, name));
    candidates.push_back(fmt::format("{}{}/{}", folder, FolderOf(module.path), name));
  }
  Paths beside{FolderOf(paths.sysroot + module.path)};
  if (binary != nullptr) beside.push_back(FolderOf(binary->Path()));
  for (const std::string& folder : beside) {
    candidates.push_back(fmt::format("{}/{}", folder, name));
    candidates.push_back(fmt::format("{}/.debug/{}", folder, name));
  }
  return candidates;
}

bool Describes(const ElfFile& debug_file, const Module& module, const ElfFile* binary) {
  if (!module.build_id.empty()) return debug_file.BuildId() == module.build_id;
  const auto link = binary == nullptr ? std::nullopt : binary->Link();
  return link && link->crc32 == debug_file.Crc32();
}

}  // namespace

FoundBinary FindBinary(const Module& module, const SymbolPaths& paths) {
  FoundBinary found;
  for (const std::string& path : BinaryPaths(module, paths)) {
    auto file = ElfFile::Open(path);
    if (!file) continue;
    if (IsSameBuild(*file, module)) {
      found.binary = std::move(file);
      break;
    }
    found.saw_other_build = true;
  }
  if (found.binary && found.binary->DebugInfo() != nullptr) return found;

  for (const std::string& path : DebugPaths(module, found.binary.get(), paths)) {
    if (found.binary && path == found.binary->Path()) continue;
    auto file = ElfFile::Open(path);
    if (!file || !Describes(*file, module, found.binary.get())) continue;
    found.debug_file = std::move(file);
    break;
  }
  return found;
}

}  // namespace gpuprof
