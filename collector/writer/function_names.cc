#include "collector/writer/function_names.h"

#include <algorithm>
#include <protozero/pbf_builder.hpp>
#include <protozero/pbf_message.hpp>

#include "collector/base/process_tables.h"

namespace gpuprof {
namespace {

using format::FunctionsTag;
using format::ModuleTag;

constexpr size_t kMostNameBytes = 1 << 20;  // With a frame's events, they must fit into a frame.
// The symbol tables that a process reads in all, and the largest of a Python package's.
constexpr size_t kMostTableBytes = 16 << 20, kMostPackageTableBytes = 256 << 10;

// The bytes of its symbol table that a binary is worth. Nobody rebuilds the system's, and those of
// Python's packages are the user's own only if they are small.
size_t AllowanceOf(std::string_view path) {
  constexpr std::string_view kSystem[] = {"/usr/lib", "/usr/bin/", "/usr/local/cuda",
                                          "/lib/",    "/lib64/",   "["};
  if (std::ranges::any_of(kSystem, [&](std::string_view start) { return path.starts_with(start); }))
    return 0;
  return path.find("-packages/") != std::string::npos ? kMostPackageTableBytes : kMostTableBytes;
}

// The profiler's own frames are never shown, so it gets no build.
std::optional<SymbolTable::Build> BuildOf(std::string_view message) {
  SymbolTable::Build build;
  protozero::pbf_message<ModuleTag> module(message.data(), message.size());
  while (module.next()) {
    switch (module.tag()) {
      case ModuleTag::kPath:
        build.path = module.get_bytes();
        break;
      case ModuleTag::kBuildId:
        build.id = module.get_bytes();
        break;
      case ModuleTag::kFileSize:
        build.file_size = module.get_uint64();
        break;
      case ModuleTag::kModifiedAt:
        build.modified_at = module.get_uint64();
        break;
      default:
        return std::nullopt;
    }
  }
  return build;
}

}  // namespace

FunctionNames::FunctionNames(uint64_t max_trace_size, uint64_t started_at)
    : most_bytes_(std::min<uint64_t>(kMostNameBytes, max_trace_size / 8)), jit_names_(started_at) {}

SymbolTable* FunctionNames::TableOf(uint32_t module) {
  const auto [entry, is_new] = tables_.try_emplace(module);
  std::optional<SymbolTable>& table = entry->second;
  if (const auto build = is_new ? BuildOf(ModuleMessage(module)) : std::nullopt) {
    const size_t allowance = std::min(AllowanceOf(build->path), kMostTableBytes - table_bytes_);
    if (allowance != 0) table = SymbolTable::Load(*build, allowance);
    if (table) table_bytes_ += table->Bytes();
  }
  return table ? &*table : nullptr;
}

std::string_view FunctionNames::Add(std::span<const format::StackFrame> frames) {
  std::map<uint32_t, std::string> messages;  // By module.
  size_t bytes = fields_.size();
  const auto add = [&](uint32_t module, const auto& function) {
    std::string& encoded = messages[module];
    const size_t before = encoded.size();
    protozero::pbf_builder<FunctionsTag> message(encoded);
    if (before == 0) message.add_bytes(FunctionsTag::kModule, std::string(ModuleMessage(module)));
    message.add_uint64(FunctionsTag::kStart, function.start);
    message.add_uint64(FunctionsTag::kSize, function.size);
    message.add_bytes(FunctionsTag::kName, function.name);
    bytes += encoded.size() - before;
  };
  for (const format::StackFrame frame : frames) {
    if (bytes >= most_bytes_) break;
    const uint32_t module = frame >> format::kAddressBits;
    if (module == 0) {
      jit_names_.Want(frame);
    } else if (SymbolTable* table = TableOf(module)) {
      if (const auto function = table->TakeFunctionAt(frame & format::kAddressMask))
        add(module, *function);
    }
  }
  for (const JitNames::Function& function : jit_names_.Take()) {
    if (bytes < most_bytes_) add(0, function);
  }
  const size_t known = fields_.size();
  for (const auto& [module, message] : messages) {
    protozero::pbf_builder<format::FrameTag>(fields_).add_bytes(format::FrameTag::kFunctions,
                                                                message);
  }
  return All().substr(known);
}

}  // namespace gpuprof
