#include "inject/detect/torch_shim.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "collector/format/file.h"

namespace gpuprof::shim {
namespace {

template <typename Value>
bool Read(const format::File& file, uint64_t offset, Value& value) {
  return pread(file.Get(), &value, sizeof value, offset) == sizeof value;
}

std::string Hex(const format::File& file, uint64_t offset, size_t size) {
  std::string text;
  for (uint8_t byte = 0; size-- > 0 && Read(file, offset++, byte);) {
    for (const int digit : {byte >> 4, byte & 15}) text += "0123456789abcdef"[digit];
  }
  return text;
}

std::string BuildId(const format::File& file) {
  constexpr uint32_t kMaxIdBytes = 64;
  const auto padded = [](uint64_t size) { return (size + 3) / 4 * 4; };
  Elf64_Ehdr header{};
  Elf64_Phdr segment{};
  Elf64_Nhdr note{};
  if (!Read(file, 0, header)) return "";
  for (size_t i = 0; i < header.e_phnum; ++i) {
    if (!Read(file, header.e_phoff + i * sizeof segment, segment)) break;
    if (segment.p_type != PT_NOTE) continue;
    for (uint64_t at = segment.p_offset;
         at < segment.p_offset + segment.p_filesz && Read(file, at, note);
         at += padded(note.n_descsz)) {
      at += sizeof note + padded(note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) {
        return Hex(file, at, std::min(note.n_descsz, kMaxIdBytes));
      }
    }
  }
  return "";
}

std::string DefaultCache() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && cache[0] == '/') return std::string(cache) + "/gprof";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] == '/' ? std::string(home) + "/.cache/gprof" : "";
}

// The section headers come last, so they show whether the file was cut short. Mapping such a file
// would kill the program.
bool IsWhole(const format::File& file, uint64_t size) {
  Elf64_Ehdr header{};
  return Read(file, 0, header) && header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr) <= size;
}

}  // namespace

std::string KeyOf(const std::string& torch_library) {
  const format::File file(open(torch_library.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (fstat(file.Get(), &status) != 0) return "";
  std::string id = BuildId(file);
  if (id.empty()) id = std::to_string(status.st_size) + "-" + std::to_string(status.st_mtime);
  return "v" + std::to_string(kVersion) + "-" + id;
}

std::string PathOf(const std::string& cache, const std::string& key) {
  const std::string folder = cache.empty() ? DefaultCache() : cache;
  return folder.empty() ? "" : folder + "/shapes-" + key + ".so";
}

std::string MarkOf(const std::string& key) { return "gprof-shim:" + key + ":"; }

bool IsBuiltFor(const std::string& shim_path, const std::string& key) {
  constexpr off_t kMaxBytes = 16 << 20;
  const format::File file(open(shim_path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (key.empty() || fstat(file.Get(), &status) != 0 || status.st_size > kMaxBytes) return false;
  std::string content(status.st_size, '\0');
  return pread(file.Get(), content.data(), content.size(), 0) == status.st_size &&
         IsWhole(file, content.size()) && content.find(MarkOf(key)) != std::string::npos;
}

}  // namespace gpuprof::shim
