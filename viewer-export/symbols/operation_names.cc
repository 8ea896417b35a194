#include "viewer-export/symbols/operation_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "viewer-export/symbols/demangle.h"

namespace gpuprof {
namespace {

using format::Kind;

// A value that this version does not know gets the first word.
template <typename Enum, size_t kSize>
std::string_view WordFor(Enum value, const std::string_view (&words)[kSize]) {
  const auto index = static_cast<size_t>(value);
  return words[index < kSize ? index : 0];
}

std::string_view MemoryWord(format::Memory memory) {
  return WordFor(memory, {"Unknown", "Pageable", "Pinned", "Device", "Array", "Managed"});
}

std::string Describe(const Operation& operation) {
  const Label& label = *operation.label;
  if (operation.kind == Kind::kKernel) return Demangle(label.name.View());
  const std::string_view target = MemoryWord(label.target_memory);
  if (operation.kind == Kind::kMemset) return fmt::format("Memset ({})", target);
  return fmt::format("Memcpy {} ({} -> {})", CopyKind(operation), MemoryWord(label.source_memory),
                     target);
}

}  // namespace

std::string_view CopyKind(const Operation& operation) {
  if (operation.kind == Kind::kMemset) return "memset";
  return WordFor(operation.label->direction, {"unknown", "HtoD", "DtoH", "DtoD", "HtoH", "PtoP"});
}

bool IsCopyOrMemset(const Operation& operation) {
  if (operation.kind != Kind::kKernel) return true;
  constexpr std::string_view kDriverKernels[] = {"memset8", "memset32", "memcpy32_post",
                                                 "memcpy128", "memcpy128_unaligned"};
  return operation.graph_node != GraphNodeId::kNone &&
         std::ranges::count(kDriverKernels, operation.label->name.View()) != 0;
}

bool IsCommunication(const Operation& operation) {
  return operation.kind == Kind::kKernel && IsNcclKernel(operation.label->name.View());
}

bool IsNcclKernel(std::string_view name) {
  // Only the function's own name counts, not those of its parameters.
  if (name.starts_with("_Z")) {
    name.remove_prefix(std::min(name.find_first_not_of("NL0123456789", 2), name.size()));
  }
  return name.starts_with("nccl") || name.starts_with("void nccl");
}

Name OperationNames::Of(const Operation& operation) {
  const uint64_t key = uint64_t{operation.label->index} << 8 | static_cast<uint8_t>(operation.kind);
  const auto [found, is_new] = names_.try_emplace(key);
  if (is_new) found->second = Name(Describe(operation));
  return found->second;
}

}  // namespace gpuprof
