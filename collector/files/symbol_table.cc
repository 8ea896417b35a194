#include "collector/files/symbol_table.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "collector/base/system.h"
#include "collector/format/symbol_aliases.h"

namespace gpuprof {
namespace {

constexpr size_t kMostNameBytes = 4096, kMostNoteBytes = 4096, kSymbolsAtOnce = 4096;

// Fewer than `count` where the file ends.
template <typename Item>
std::vector<Item> ReadItems(const format::File& file, uint64_t offset, size_t count) {
  std::vector<Item> items(count);
  const ssize_t bytes = pread(file.Get(), items.data(), count * sizeof(Item), offset);
  items.resize(std::max<ssize_t>(bytes, 0) / sizeof(Item));
  return items;
}

// Merely opening a device can have effects.
format::File OpenRegular(const std::string& path, struct stat& status) {
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return format::File();
  format::File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && fstat(file.Get(), &status) == 0 ? std::move(file) : format::File();
}

std::vector<Elf64_Shdr> SectionsOf(const format::File& file) {
  const auto header = ReadItems<Elf64_Ehdr>(file, 0, 1);
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
      header[0].e_shentsize != sizeof(Elf64_Shdr)) {
    return {};
  }
  return ReadItems<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum);
}

bool HoldsBuildId(const format::File& file, const Elf64_Shdr& section, std::string_view id) {
  if (section.sh_type != SHT_NOTE || section.sh_size > kMostNoteBytes) return false;
  const auto notes = ReadItems<char>(file, section.sh_offset, section.sh_size);
  const std::string owner_and_id = std::string("GNU", 4).append(id);
  return std::string_view(notes.data(), notes.size()).find(owner_and_id) != std::string::npos;
}

bool IsFunction(const Elf64_Sym& symbol) {
  const int type = ELF64_ST_TYPE(symbol.st_info);
  return (type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_NOTYPE) &&
         symbol.st_shndx != SHN_UNDEF && symbol.st_size != 0 && symbol.st_size <= UINT32_MAX;
}

}  // namespace

std::optional<SymbolTable> SymbolTable::Load(const Build& build, size_t most_bytes) {
  // The program's own file stays within reach even after a build has replaced it.
  for (const char* path : {"/proc/self/exe", build.path.c_str()}) {
    if (SymbolTable table; table.Read(path, build, most_bytes)) return table;
  }
  return std::nullopt;
}

bool SymbolTable::Read(const std::string& path, const Build& build, size_t most_bytes) {
  path_ = path;
  const format::File file = OpenRegular(path, identity_);
  if (!file) return false;
  const std::vector<Elf64_Shdr> sections = SectionsOf(file);
  const auto holds_id = [&](const Elf64_Shdr& note) { return HoldsBuildId(file, note, build.id); };
  const bool is_same_build = build.id.empty()
                                 ? static_cast<uint64_t>(identity_.st_size) == build.file_size &&
                                       ToNs(identity_.st_mtim) == build.modified_at
                                 : std::ranges::any_of(sections, holds_id);
  auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  if (table == sections.end())
    table = std::ranges::find(sections, SHT_DYNSYM, &Elf64_Shdr::sh_type);
  if (!is_same_build || table == sections.end() || table->sh_size > most_bytes ||
      table->sh_link >= sections.size()) {
    return false;
  }

  names_ = sections[table->sh_link];
  bytes_ = table->sh_size;
  const size_t count = bytes_ / sizeof(Elf64_Sym);
  for (size_t done = 0; done < count; done += kSymbolsAtOnce) {
    for (const Elf64_Sym& symbol :
         ReadItems<Elf64_Sym>(file, table->sh_offset + done * sizeof(Elf64_Sym),
                              std::min(kSymbolsAtOnce, count - done))) {
      if (!IsFunction(symbol) || symbol.st_name >= names_.sh_size) continue;
      symbols_.push_back({symbol.st_value, static_cast<uint32_t>(symbol.st_size), symbol.st_name});
    }
  }
  symbols_.shrink_to_fit();
  std::ranges::sort(symbols_, {}, &Symbol::start);
  return true;
}

format::File SymbolTable::Reopen() const {
  struct stat status;
  format::File file = OpenRegular(path_, status);
  const bool is_same = file && status.st_ino == identity_.st_ino &&
                       status.st_size == identity_.st_size &&
                       ToNs(status.st_mtim) == ToNs(identity_.st_mtim);
  return is_same ? std::move(file) : format::File();
}

std::optional<SymbolTable::Function> SymbolTable::TakeFunctionAt(uint64_t address) {
  const auto after = std::ranges::upper_bound(symbols_, address, {}, &Symbol::start);
  if (after == symbols_.begin()) return std::nullopt;
  std::optional<Function> best;
  for (Symbol& alias : std::ranges::equal_range(symbols_, after[-1].start, {}, &Symbol::start)) {
    if (address - alias.start >= alias.size) continue;
    const uint64_t size = std::exchange(alias.size, 0);
    const auto text = ReadItems<char>(Reopen(), names_.sh_offset + alias.name, kMostNameBytes);
    const std::string name(text.begin(), std::ranges::find(text, '\0'));
    if (name.empty() || name.size() == text.size()) continue;
    if (!best || format::Obscurity(name) < format::Obscurity(best->name)) {
      best = {alias.start, size, name};
    }
  }
  return best;
}

}  // namespace gpuprof
