// Memory that a process shares with its descendants on the same host.
//
// It is a System V segment that is marked for removal at once. Linux lets others attach it by its
// id for as long as any process has it, so it needs no descriptor, and a kill leaves nothing.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuprof {

// For start-up. Attaches the page that `variable` names if it begins with `key`, or else makes one
// that is otherwise zeroed, and sets the variable. Null if the host allows neither.
void* JoinFamilyPage(const char* variable, uint64_t key, size_t size);

template <typename Page>
Page* JoinFamilyPage(const char* variable, uint64_t key) {
  static_assert(offsetof(Page, key) == 0);
  return static_cast<Page*>(JoinFamilyPage(variable, key, sizeof(Page)));
}

}  // namespace gpuprof
