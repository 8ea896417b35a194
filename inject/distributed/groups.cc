#include "inject/distributed/groups.h"

#include <functional>
#include <utility>

#include "collector/base/process_tables.h"
#include "collector/base/system.h"
#include "collector/setting_values.h"
#include "inject/distributed/table.h"
#include "inject/session/identity.h"

namespace gpuprof::distributed {
namespace {

struct Group {
  uint64_t id;
  uint32_t size;
  std::atomic<uint64_t> collectives;
};

// What the store has told of the group that this thread is joining.
struct Joining {
  const void* backend;
  uint32_t rank, size;
  size_t name_size;
  uint64_t name, first_address;  // Hashes.
  bool has_fetched;
};

constinit Table<Group, 4096> groups{};
constinit Table<std::atomic<uint64_t>, 65536> counters{};  // Never removed.
constinit std::atomic<void (*)()> at_first_group{nullptr};
GPROF_THREAD_LOCAL Joining joining{};

uint64_t HashOf(std::string_view text) { return std::hash<std::string_view>()(text); }

void NoteFull() {
  StoreRemark(
      {"too many process groups, peers or tags in torch.distributed: the later ones are "
       "not matched across ranks"});
}

// Returns 0 if there is no room.
uint64_t Count(uint64_t key) {
  std::atomic<uint64_t>* counter = counters.FindOrAdd(key | 1);
  if (counter == nullptr) NoteFull();
  return counter != nullptr ? ++*counter : 0;
}

}  // namespace

void CallAtFirstGroup(void (*function)()) { at_first_group = function; }

void BeginJoining(const void* backend, int rank, int size) {
  if (const auto function = at_first_group.exchange(nullptr)) function();
  if (rank < 0 || size <= rank) return;
  joining = {backend, static_cast<uint32_t>(rank), static_cast<uint32_t>(size)};
  JoinGroup({.library = format::Library::kTorch, .rank = joining.rank, .size = joining.size});
}

// A member stores its address as "0/RANK". Each of the nested stores then adds a prefix, and all of
// those together are the group's name in its job.
void NoteStored(std::string_view key, std::string_view value) {
  const size_t slash = key.rfind('/');
  if (joining.backend == nullptr || slash == key.npos) return;
  const std::string_view name = key.substr(0, slash);
  if (ParseUnsigned(key.substr(slash + 1)) != joining.rank ||
      (name != "0" && !name.ends_with("/0")) || name.size() <= joining.name_size) {
    return;
  }
  joining.name_size = name.size();
  joining.name = HashOf(name);
  if (joining.rank == 0) joining.first_address = HashOf(value);
}

void NoteFetched(std::string_view key, std::string_view value) {
  if (joining.backend == nullptr) return;
  joining.has_fetched |= key == (joining.rank == 0 ? "0/1" : "0/0");
  if (key == "0/0") joining.first_address = HashOf(value);
}

// The first member's host and port tell the group from any other job's. If gloo connects lazily,
// no member has fetched them, and the name must do.
void FinishJoining(const void* backend) {
  const Joining joined = std::exchange(joining, {});
  if (joined.backend != backend || joined.name_size == 0) return;
  const uint64_t name = MixWords(0, joined.name, joined.size);
  const uint64_t instance = joined.has_fetched ? joined.first_address : Count(name);
  const uint64_t id = MixWords(0, name, instance) | uint64_t{1} << 63;
  Group* group = groups.FindOrAdd(KeyOf(backend));
  if (group == nullptr) return NoteFull();
  group->id = id;
  group->size = joined.size;
  group->collectives = 0;
  JoinGroup({format::Library::kTorch, id, joined.rank, joined.size, joined.has_fetched});
}

void LeaveGroup(const void* backend) { groups.Remove(KeyOf(backend)); }

void Address(Transfer& transfer, const void* backend) {
  Group* group = groups.Find(KeyOf(backend));
  if (group == nullptr) {
    StoreRemark(
        {"some calls of torch.distributed are not matched across ranks: their group was "
         "created in a way that is not recorded"});
    return;
  }
  transfer.group = group->id;
  transfer.members = group->size;
  if (transfer.IsMessage()) return NumberMessage(transfer);
  transfer.number = ++group->collectives;
}

void NumberMessage(Transfer& message) {
  if (message.group == 0 || message.peer < 0) return;
  const uint64_t route = uint64_t{2} * message.peer + message.IsReceive();
  message.number = Count(MixWords(message.group, route, message.tag));
}

}  // namespace gpuprof::distributed
