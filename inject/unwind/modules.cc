#include "inject/unwind/modules.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include <charconv>
#include <span>

#include "collector/channel/event.h"
#include "inject/unwind/address_cache.h"

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];

namespace gpuprof {
namespace {

using format::ModuleTag;
using Segments = std::span<const Elf64_Phdr>;

constexpr size_t kMaxPath = 2048;
constexpr int kMaxLoadedFiles = 8192;

// glibc's dl_find_object, which the headers of the oldest supported release lack.
struct FoundObject {
  uint64_t flags;
  void *start, *end;
  const link_map* map;
  uint64_t rest[16];
};

using FindObject = int (*)(void*, FoundObject*);
constinit FindObject find_object = nullptr;
constinit const link_map* program_map = nullptr;
constinit AddressCache<CodeModule, 10> modules_by_map{};

// The loader's record of the file that may hold `address`, or 0.
uint64_t FindLinkMap(uint64_t address, MemoryProbe& probe) {
  if (find_object != nullptr) {
    FoundObject found;
    const bool known = find_object(reinterpret_cast<void*>(address), &found) == 0;
    return known ? reinterpret_cast<uint64_t>(found.map) : 0;
  }
  // The list can change under us, so every step is checked. The nearest file below is the one.
  uint64_t nearest = 0, nearest_bias = 0;
  auto next = reinterpret_cast<uint64_t>(program_map);
  link_map map;
  for (int i = 0; i < kMaxLoadedFiles && probe.Read(next, map); ++i) {
    if (map.l_addr <= address && (nearest == 0 || map.l_addr > nearest_bias)) {
      nearest = next;
      nearest_bias = map.l_addr;
    }
    next = reinterpret_cast<uint64_t>(map.l_next);
  }
  return nearest;
}

Segments SegmentsOf(const link_map& map, bool is_program, MemoryProbe& probe) {
  uint64_t start = 0, count = 0;
  Elf64_Ehdr header;
  if (is_program) {
    start = getauxval(AT_PHDR);
    count = getauxval(AT_PHNUM);
  } else if (probe.Read(map.l_addr, header) && std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0) {
    start = map.l_addr + header.e_phoff;
    count = header.e_phnum;
  }
  if (!probe.IsReadable(start, count * sizeof(Elf64_Phdr))) return {};
  return {reinterpret_cast<const Elf64_Phdr*>(start), count};
}

std::string_view BuildIdOf(Segments segments, uint64_t bias, MemoryProbe& probe) {
  for (const Elf64_Phdr& segment : segments) {
    const uint64_t start = bias + segment.p_vaddr;
    if (segment.p_type != PT_NOTE || !probe.IsReadable(start, segment.p_memsz)) continue;
    const size_t alignment = segment.p_align == 8 ? 8 : 4;
    for (uint64_t offset = 0; offset + sizeof(Elf64_Nhdr) <= segment.p_memsz;) {
      const auto& note = *reinterpret_cast<const Elf64_Nhdr*>(start + offset);
      const uint64_t content = format::RoundUp(offset + sizeof note + note.n_namesz, alignment);
      if (content + note.n_descsz > segment.p_memsz) break;
      if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
          std::memcmp(&note + 1, "GNU", 4) == 0) {
        return {reinterpret_cast<const char*>(start + content), note.n_descsz};
      }
      offset = format::RoundUp(content + note.n_descsz, alignment);
    }
  }
  return {};
}

// What a link of the kernel's says of a file that is in use. The path is null-terminated.
struct LinkTarget {
  size_t size = 0;  // 0 if the link cannot be read.
  bool is_deleted = false;
};

LinkTarget ReadLink(const char* link, char* path) {
  constexpr std::string_view kDeleted = " (deleted)";
  const long size = Syscall(SYS_readlinkat, AT_FDCWD, link, path, kMaxPath - 1);
  if (size <= 0) return {};
  const bool is_deleted = std::string_view(path, size).ends_with(kDeleted);
  const size_t kept = size - (is_deleted ? kDeleted.size() : 0);
  path[kept] = '\0';
  return {kept, is_deleted};
}

// The kernel knows which file it mapped, whatever has become of the name that the loader used. A
// link is named by a mapping's exact bounds, which some segment has.
LinkTarget ReadLinkOfMapping(Segments segments, uint64_t bias, char* path) {
  const uint64_t page = getauxval(AT_PAGESZ);
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    const uint64_t start = bias + segment.p_vaddr;
    char link[64] = "/proc/self/map_files/";
    char* end = std::to_chars(link + strlen(link), std::end(link) - 1, start / page * page, 16).ptr;
    *end = '-';
    std::to_chars(end + 1, std::end(link), format::RoundUp(start + segment.p_filesz, page), 16);
    if (const LinkTarget target = ReadLink(link, path); target.size != 0) return target;
  }
  return {};
}

// The loader's name for the file, from the present folder if it is relative.
size_t CopyLoadersName(uint64_t name, MemoryProbe& probe, char* path) {
  size_t size = 0;
  char letter = 0;
  if (probe.Read(name, letter) && letter != '/') {
    size = std::max(Syscall(SYS_getcwd, path, kMaxPath / 2), 0L);
    if (size > 0) path[size - 1] = '/';
  }
  while (size < kMaxPath - 1 && probe.Read(name++, letter) && letter != '\0') path[size++] = letter;
  path[size] = '\0';
  return size;
}

// Writes the file's path, of under kMaxPath bytes, and returns its size. Unless the file has a
// build id, `status` gets that of the file that was loaded, or stays as it is if that is gone.
size_t Locate(const link_map& map, bool is_program, Segments segments, bool has_build_id,
              MemoryProbe& probe, char* path, struct stat& status) {
  constexpr const char* kProgram = "/proc/self/exe";
  if (map.l_addr == getauxval(AT_SYSINFO_EHDR) && !is_program) return stpcpy(path, "[vdso]") - path;
  const auto name = reinterpret_cast<uint64_t>(is_program ? program_invocation_name : map.l_name);
  char first_letter = 0;
  probe.Read(name, first_letter);
  // Run as `ld.so ./app`, a program has no interpreter's address, and /proc names the loader.
  const bool is_exe = is_program && getauxval(AT_BASE) != 0;
  LinkTarget target;
  if (is_exe) {
    target = ReadLink(kProgram, path);
  } else if (first_letter != '/' || !has_build_id) {
    target = ReadLinkOfMapping(segments, map.l_addr, path);
  }
  const char* file = is_exe && target.size != 0 ? kProgram : target.is_deleted ? nullptr : path;
  if (target.size == 0) target.size = CopyLoadersName(name, probe, path);
  if (!has_build_id && file != nullptr) Syscall(SYS_newfstatat, AT_FDCWD, file, &status, 0);
  return target.size;
}

[[gnu::noinline]] uint32_t AddToModuleTable(const link_map& map, bool is_program, Segments segments,
                                            MemoryProbe& probe) {
  // The path comes last in the message, so the other fields are put in front of it.
  constexpr size_t kHeadRoom = 320;
  char buffer[kHeadRoom + kMaxPath];
  char* const path = buffer + kHeadRoom;
  const std::string_view build_id = BuildIdOf(segments, map.l_addr, probe);
  struct stat status{};
  const size_t path_size =
      Locate(map, is_program, segments, !build_id.empty(), probe, path, status);

  SmallMessage<ModuleTag> message;
  if (!build_id.empty()) {
    message.AddShortText(ModuleTag::kBuildId, build_id);
  } else if (status.st_size != 0) {
    message.AddNumber(ModuleTag::kFileSize, status.st_size);
    message.AddNumber(ModuleTag::kModifiedAt, ToNs(status.st_mtim));
  }
  if (map.l_addr == reinterpret_cast<uint64_t>(__ehdr_start)) {
    message.AddNumber(ModuleTag::kIsProfiler, 1);
  }
  message.EndWithText(ModuleTag::kPath, {path, path_size});
  char* const start = path - message.Head().size();
  message.Head().copy(start, kHeadRoom);
  const uint32_t reference = InternModule({start, path + path_size});
  if (reference == 0) StoreRemark({"too many libraries: frames in the later ones have no names"});
  return reference;
}

std::optional<CodeModule> Describe(uint64_t map_address, MemoryProbe& probe) {
  link_map map;
  if (!probe.Read(map_address, map)) return std::nullopt;
  const bool is_program = map_address == reinterpret_cast<uint64_t>(program_map);
  const Segments segments = SegmentsOf(map, is_program, probe);
  CodeModule module{.bias = map.l_addr, .code_start = UINT64_MAX};
  for (const Elf64_Phdr& segment : segments) {
    const uint64_t start = map.l_addr + segment.p_vaddr;
    if (segment.p_type == PT_GNU_EH_FRAME) module.eh_frame_header = start;
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    module.code_is_readable = module.code_end == 0 && (segment.p_flags & PF_R) != 0;
    module.code_start = std::min(module.code_start, start);
    module.code_end = std::max(module.code_end, start + segment.p_memsz);
  }
  if (module.code_end == 0) return std::nullopt;
  for (const Elf64_Phdr& segment : segments) {
    const uint64_t start = map.l_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_R) != 0 &&
        module.eh_frame_header - start < segment.p_filesz) {
      module.tables_start = start;
      module.tables_end = start + segment.p_filesz;
    }
  }
  module.reference = AddToModuleTable(map, is_program, segments, probe);
  return module;
}

}  // namespace

void StartModules(bool use_find_object) {
  void* found = use_find_object ? dlsym(RTLD_DEFAULT, "_dl_find_object") : nullptr;
  find_object = reinterpret_cast<decltype(find_object)>(found);
  void* program = dlopen(nullptr, RTLD_LAZY);
  dlinfo(program, RTLD_DI_LINKMAP, &program_map);
}

std::optional<CodeModule> FindModule(uint64_t address, uint32_t epoch, MemoryProbe& probe) {
  const uint64_t map = FindLinkMap(address, probe);
  if (map == 0) return std::nullopt;
  CodeModule module;
  if (!modules_by_map.Find(map, epoch, module)) {
    const std::optional<CodeModule> described = Describe(map, probe);
    if (!described) return std::nullopt;
    module = *described;
    modules_by_map.Insert(map, epoch, module);
  }
  if (address < module.code_start || address >= module.code_end) return std::nullopt;
  return module;
}

}  // namespace gpuprof
