#include "inject/session/family_page.h"

#include <sys/shm.h>

#include "collector/base/system.h"
#include "collector/setting_values.h"
#include "collector/writer/process_info.h"
#include "inject/session/environment.h"

namespace gpuprof {
namespace {

uint64_t* Attach(long id) {
  const long address = Syscall(SYS_shmat, id, nullptr, 0);
  return address < 0 ? nullptr : reinterpret_cast<uint64_t*>(address);
}

// The variable has the id and a random number, which the key in the page is mixed with. The id may
// have passed to another family's page, or to a segment that must not even be attached.
uint64_t* Find(std::string_view variable, uint64_t key, size_t size) {
  const std::vector<std::string_view> words = Split(variable, ',');
  if (words.size() != 2) return nullptr;
  const std::optional<uint64_t> id = ParseUnsigned(words[0]), salt = ParseUnsigned(words[1]);
  shmid_ds status{};
  if (!id || !salt || Syscall(SYS_shmctl, *id, IPC_STAT, &status) != 0 ||
      status.shm_segsz != size || (status.shm_perm.mode & SHM_DEST) == 0) {
    return nullptr;
  }
  uint64_t* found = Attach(static_cast<long>(*id));
  if (found == nullptr || *found == (key ^ *salt)) return found;
  Syscall(SYS_shmdt, found);
  return nullptr;
}

}  // namespace

void* JoinFamilyPage(const char* variable, uint64_t key, size_t size) {
  if (uint64_t* found = Find(GetVariable(variable), key, size)) return found;
  if (forbidden_calls[SYS_shmctl]) return nullptr;
  const long id = Syscall(SYS_shmget, IPC_PRIVATE, size, 0600);
  if (id < 0) return nullptr;
  uint64_t* created = Attach(id);
  Syscall(SYS_shmctl, id, IPC_RMID, nullptr);
  if (created == nullptr) return nullptr;
  const auto salt = static_cast<uint32_t>(RandomToken());
  *created = key ^ salt;
  SetVariable(variable, std::to_string(id) + "," + std::to_string(salt));
  return created;
}

}  // namespace gpuprof
