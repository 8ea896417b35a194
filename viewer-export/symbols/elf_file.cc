#include "viewer-export/symbols/elf_file.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "collector/format/file.h"
#include "collector/format/symbol_aliases.h"

namespace gpuprof {

using format::Obscurity;

std::unique_ptr<ElfFile> ElfFile::Open(const std::string& path) {
  [[maybe_unused]] static const unsigned kInitialised = elf_version(EV_CURRENT);
  // The path comes from a trace, and merely opening a device can have effects.
  struct stat status;
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size < EI_NIDENT) {
    return nullptr;
  }
  const format::File descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::unique_ptr<ElfFile> file(new ElfFile);
  file->path_ = path;
  file->size_ = status.st_size;
  file->modified_at_ = uint64_t{1'000'000'000} * status.st_mtim.tv_sec + status.st_mtim.tv_nsec;
  file->elf_ = elf_begin(descriptor.Get(), ELF_C_READ_MMAP, nullptr);
  if (elf_kind(file->elf_) != ELF_K_ELF || elf_cntl(file->elf_, ELF_C_FDREAD) != 0) return nullptr;
  return file;
}

ElfFile::~ElfFile() {
  dwarf_end(dwarf_.value_or(nullptr));
  elf_end(elf_);
}

std::string_view ElfFile::BuildId() const {
  const void* id = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(elf_, &id);
  return size > 0 ? std::string_view(static_cast<const char*>(id), size) : std::string_view();
}

uint32_t ElfFile::Crc32() const {
  size_t size = 0;
  const char* bytes = elf_rawfile(elf_, &size);
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes), size);
}

std::optional<ElfFile::DebugLink> ElfFile::Link() const {
  GElf_Word checksum = 0;
  const char* name = dwelf_elf_gnu_debuglink(elf_, &checksum);
  if (name == nullptr) return std::nullopt;
  return DebugLink{name, checksum};
}

Dwarf* ElfFile::DebugInfo() {
  if (dwarf_) return *dwarf_;
  Dwarf* dwarf = dwarf_begin_elf(elf_, DWARF_C_READ, nullptr);
  Dwarf_CU* unit = nullptr;
  if (dwarf_get_units(dwarf, nullptr, &unit, nullptr, nullptr, nullptr, nullptr) != 0) {
    dwarf_end(std::exchange(dwarf, nullptr));
  }
  return dwarf_.emplace(dwarf);
}

const std::vector<ElfFile::Symbol>& ElfFile::Symbols() {
  if (symbols_) return *symbols_;
  std::vector<Symbol>& symbols = symbols_.emplace();
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    if (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM) continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
      const int type = GELF_ST_TYPE(symbol.st_info);
      if (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) continue;
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_size == 0) continue;
      const char* name = elf_strptr(elf_, header.sh_link, symbol.st_name);
      if (name == nullptr) continue;
      symbols.push_back({symbol.st_value, symbol.st_value + symbol.st_size, name});
    }
  }
  std::ranges::sort(symbols, {}, &Symbol::start);
  return symbols;
}

std::string_view ElfFile::SymbolAt(uint64_t address) {
  const std::vector<Symbol>& symbols = Symbols();
  const auto after = std::ranges::upper_bound(symbols, address, {}, &Symbol::start);
  if (after == symbols.begin()) return {};
  std::string_view best;
  for (const Symbol& alias :
       std::ranges::equal_range(symbols, after[-1].start, {}, &Symbol::start)) {
    if (address >= alias.end) continue;
    if (best.empty() || Obscurity(alias.name) < Obscurity(best)) best = alias.name;
  }
  return best;
}

uint64_t ElfFile::FunctionStart(uint64_t address) const {
  // The form of .eh_frame_hdr that every linker writes.
  constexpr uint8_t kEncodings[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                    DW_EH_PE_datarel | DW_EH_PE_sdata4};
  constexpr size_t kHeaderBytes = 12;
  struct [[gnu::packed]] Entry {
    int32_t start, description;
  };

  size_t size = 0;
  const char* bytes = elf_rawfile(elf_, &size);
  GElf_Phdr segment;
  for (int i = 0; gelf_getphdr(elf_, i, &segment) != nullptr; ++i) {
    if (segment.p_type != PT_GNU_EH_FRAME || segment.p_filesz < kHeaderBytes ||
        segment.p_offset > size || segment.p_filesz > size - segment.p_offset ||
        std::memcmp(bytes + segment.p_offset, kEncodings, sizeof kEncodings) != 0) {
      continue;
    }
    const std::span entries(reinterpret_cast<const Entry*>(bytes + segment.p_offset + kHeaderBytes),
                            (segment.p_filesz - kHeaderBytes) / sizeof(Entry));
    const auto start_of = [&](const Entry& entry) { return segment.p_vaddr + entry.start; };
    const auto after = std::ranges::upper_bound(entries, address, {}, start_of);
    if (after != entries.begin()) return start_of(after[-1]);
  }
  return address;
}

bool ElfFile::IsInPlt(uint64_t address) const {
  size_t names = 0;
  if (elf_getshdrstrndx(elf_, &names) != 0) return false;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || address - header.sh_addr >= header.sh_size)
      continue;
    const char* name = elf_strptr(elf_, names, header.sh_name);
    if (name != nullptr && std::string_view(name).starts_with(".plt")) return true;
  }
  return false;
}

bool ElfFile::PausesAt(uint64_t address) const {
  constexpr uint64_t kReach = 4;  // The longest of these instructions.
  GElf_Ehdr header;
  if (gelf_getehdr(elf_, &header) == nullptr) return false;
  const auto is_pause = [&](std::string_view code) {
    if (header.e_machine == EM_AARCH64) {  // yield, wfe and isb.
      return code == "\x3f\x20\x03\xd5" || code == "\x5f\x20\x03\xd5" || code == "\xdf\x3f\x03\xd5";
    }
    // pause, and then tpause and umwait with any register.
    return code == "\xf3\x90" ||
           (code.size() == 4 &&
            (code.starts_with("\x66\x0f\xae") || code.starts_with("\xf2\x0f\xae")) &&
            (code[3] & 0xf8) == 0xf0);
  };

  size_t size = 0;
  const char* bytes = elf_rawfile(elf_, &size);
  GElf_Phdr segment;
  for (int i = 0; gelf_getphdr(elf_, i, &segment) != nullptr; ++i) {
    const uint64_t inside = address - segment.p_vaddr;
    if (segment.p_type != PT_LOAD || segment.p_offset > size ||
        segment.p_filesz > size - segment.p_offset || inside < kReach ||
        inside > segment.p_filesz || segment.p_filesz - inside < kReach) {
      continue;
    }
    const char* here = bytes + segment.p_offset + inside;
    return std::ranges::any_of(std::array<size_t, 2>{2, kReach}, [&](size_t length) {
      return is_pause({here, length}) || is_pause({here - length, length});
    });
  }
  return false;
}

}  // namespace gpuprof
