#include "inject/torch/imports.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <span>

#include "collector/arch/arch.h"
#include "inject/process/launchers.h"

namespace gpuprof::torch {
namespace {

class Library {
 public:
  explicit Library(const dl_phdr_info& module) : bias_(module.dlpi_addr) {
    for (const Elf64_Phdr& segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      const uint64_t start = bias_ + segment.p_vaddr;
      if (segment.p_type == PT_DYNAMIC) dynamic_ = reinterpret_cast<const Elf64_Dyn*>(start);
      if (segment.p_type != PT_GNU_RELRO) continue;
      read_only_start_ = PageOf(start);
      read_only_end_ = PageOf(start + segment.p_memsz);
    }
  }

  int Redirect(std::initializer_list<Import> imports) const {
    const auto* symbols = Table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = Table<char>(DT_STRTAB);
    int changed = 0;
    for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
      for (const Elf64_Rela& entry :
           std::span(Table<Elf64_Rela>(table), Value(size) / sizeof(Elf64_Rela))) {
        if (!arch::IsImportRelocation(ELF64_R_TYPE(entry.r_info))) continue;
        const std::string_view name = names + symbols[ELF64_R_SYM(entry.r_info)].st_name;
        for (const Import& import : imports) {
          if (name == import.symbol) changed += Write(bias_ + entry.r_offset, import.replacement);
        }
      }
    }
    return changed;
  }

 private:
  static uint64_t PageOf(uint64_t address) { return address - address % getpagesize(); }

  uint64_t Value(int64_t tag) const {
    for (const Elf64_Dyn* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // The loader has made these addresses absolute, unless the dynamic section is read-only.
  template <typename Entry>
  const Entry* Table(int64_t tag) const {
    const uint64_t address = Value(tag);
    return reinterpret_cast<const Entry*>(address < bias_ ? address + bias_ : address);
  }

  bool Write(uint64_t slot, void* value) const {
    void* page = reinterpret_cast<void*>(PageOf(slot));
    const bool read_only = read_only_start_ <= slot && slot < read_only_end_;
    if (read_only && mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) != 0) return false;
    std::atomic_ref(*reinterpret_cast<void**>(slot)).store(value);
    if (read_only) mprotect(page, getpagesize(), PROT_READ);
    return true;
  }

  uint64_t bias_;
  const Elf64_Dyn* dynamic_ = nullptr;
  uint64_t read_only_start_ = 0, read_only_end_ = 0;
};

}  // namespace

int RedirectImports(std::string_view prefix, std::initializer_list<Import> imports) {
  struct Job {
    std::string_view prefix;
    std::initializer_list<Import> imports;
    int changed;
  } whole{prefix, imports, 0};
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* data) {
        Job& job = *static_cast<Job*>(data);
        if (BaseName(module->dlpi_name).starts_with(job.prefix)) {
          job.changed += Library(*module).Redirect(job.imports);
        }
        return 0;
      },
      &whole);
  return whole.changed;
}

}  // namespace gpuprof::torch
