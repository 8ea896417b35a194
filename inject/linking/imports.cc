#include "inject/linking/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <span>

#include "collector/arch/arch.h"
#include "inject/linking/base_name.h"

namespace gpuprof {
namespace {

uint64_t PageOf(uint64_t address) { return address - address % getpagesize(); }

class DynamicSection {
 public:
  explicit DynamicSection(const dl_phdr_info& module)
      : path_(module.dlpi_name), bias_(module.dlpi_addr) {
    for (const Elf64_Phdr& segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      const uint64_t start = bias_ + segment.p_vaddr;
      if (segment.p_type == PT_DYNAMIC) {
        dynamic_ = reinterpret_cast<const Elf64_Dyn*>(start);
        dynamic_is_data_ = (segment.p_flags & PF_W) != 0;
      }
      if (segment.p_type != PT_GNU_RELRO) continue;
      read_only_start_ = PageOf(start);
      read_only_end_ = PageOf(start + segment.p_memsz);
    }
  }

  template <typename Wanted, typename Visit>
  void ForEachImport(Wanted wanted, Visit visit, bool with_pointers = false) const {
    const auto* symbols = Table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = Table<char>(DT_STRTAB);
    for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
      const std::span entries(Table<Elf64_Rela>(table), Value(size) / sizeof(Elf64_Rela));
      // Relative relocations come first and are the majority, and none is an import.
      const size_t skipped = table == DT_RELA ? std::min(Value(DT_RELACOUNT), entries.size()) : 0;
      for (const Elf64_Rela& entry : entries.subspan(skipped)) {
        const uint32_t type = ELF64_R_TYPE(entry.r_info);
        const bool is_pointer =
            with_pointers && arch::IsPointerRelocation(type) && entry.r_addend == 0;
        if (!arch::IsImportRelocation(type) && !is_pointer) continue;
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(entry.r_info)];
        const bool is_weak =
            ELF64_ST_BIND(symbol.st_info) == STB_WEAK && symbol.st_shndx == SHN_UNDEF;
        if (!wanted(names + symbol.st_name, is_weak)) continue;
        visit(SlotAt(bias_ + entry.r_offset, names + symbol.st_name));
      }
    }
  }

  // The loader reads the soname afresh for each search. Its text also names the library's symbol
  // version, and so must stay; the DT_SONAME entry is made to skip its first letter instead.
  bool HideSoname() const {
    const Elf64_Dyn* soname = Find(DT_SONAME);
    if (soname == nullptr) return true;
    if (!std::string_view(Table<char>(DT_STRTAB) + soname->d_un.d_val).starts_with("lib")) {
      return true;  // The soname is hidden already.
    }
    return dynamic_is_data_ && SlotAt(reinterpret_cast<uint64_t>(&soname->d_un), "")
                                   .Write(reinterpret_cast<void*>(soname->d_un.d_val + 1));
  }

 private:
  ImportSlot SlotAt(uint64_t place, const char* symbol) const {
    return {path_, bias_, symbol, reinterpret_cast<void**>(place),
            read_only_start_ <= place && place < read_only_end_};
  }

  const Elf64_Dyn* Find(int64_t tag) const {
    for (const Elf64_Dyn* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry;
    }
    return nullptr;
  }

  uint64_t Value(int64_t tag) const {
    const Elf64_Dyn* entry = Find(tag);
    return entry != nullptr ? entry->d_un.d_val : 0;
  }

  // The loader has made these addresses absolute, unless the dynamic section is read-only.
  template <typename Entry>
  const Entry* Table(int64_t tag) const {
    const uint64_t address = Value(tag);
    return reinterpret_cast<const Entry*>(address < bias_ ? address + bias_ : address);
  }

  const char* path_;
  uint64_t bias_;
  const Elf64_Dyn* dynamic_ = nullptr;
  bool dynamic_is_data_ = false;
  uint64_t read_only_start_ = 0, read_only_end_ = 0;
};

template <typename Visit>
void ForEachModule(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* data) {
        (*static_cast<Visit*>(data))(*module);
        return 0;
      },
      &visit);
}

}  // namespace

bool ImportSlot::Write(void* value) const {
  void* page = reinterpret_cast<void*>(PageOf(reinterpret_cast<uint64_t>(place)));
  if (is_read_only && mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) != 0) return false;
  std::atomic_ref(*place).store(value);
  if (is_read_only) mprotect(page, getpagesize(), PROT_READ);
  return true;
}

int RedirectImports(std::string_view prefix, std::initializer_list<Import> imports) {
  int changed = 0;
  const auto find = [&](std::string_view symbol) {
    return std::ranges::find(imports, symbol, &Import::symbol);
  };
  ForEachModule([&](const dl_phdr_info& module) {
    if (!BaseName(module.dlpi_name).starts_with(prefix)) return;
    DynamicSection(module).ForEachImport(
        [&](const char* symbol, bool) { return find(symbol) != imports.end(); },
        [&](const ImportSlot& slot) { changed += slot.Write(find(slot.symbol)->replacement); });
  });
  return changed;
}

bool RedirectCalls(std::string_view prefix, std::span<const Import> imports) {
  const auto find = [&](std::string_view symbol) {
    return std::ranges::find(imports, symbol, &Import::symbol);
  };
  std::vector<ImportSlot> slots;
  ForEachModule([&](const dl_phdr_info& module) {
    if (!BaseName(module.dlpi_name).starts_with(prefix)) return;
    DynamicSection(module).ForEachImport(
        [&](const char* symbol, bool) { return find(symbol) != imports.end(); },
        [&](const ImportSlot& slot) { slots.push_back(slot); }, /*with_pointers=*/true);
  });
  const auto has_slot = [&](const Import& import) {
    return std::ranges::count(slots, import.symbol, &ImportSlot::symbol) != 0;
  };
  return std::ranges::all_of(imports, has_slot) &&
         std::ranges::all_of(slots, [&](const ImportSlot& slot) {
           return slot.Write(find(slot.symbol)->replacement);
         });
}

std::vector<ImportSlot> FindImports(bool (*wanted)(const char* symbol, bool is_weak)) {
  std::vector<ImportSlot> slots;
  ForEachModule([&](const dl_phdr_info& module) {
    DynamicSection(module).ForEachImport(wanted,
                                         [&](const ImportSlot& slot) { slots.push_back(slot); });
  });
  return slots;
}

uint64_t ModulesEverLoaded() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* data) {
        *static_cast<uint64_t*>(data) = module->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

bool HideSoname(void* library) {
  link_map* map = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return false;
  bool hidden = false;
  ForEachModule([&](const dl_phdr_info& module) {
    if (module.dlpi_name == map->l_name) hidden = DynamicSection(module).HideSoname();
  });
  return hidden;
}

}  // namespace gpuprof
