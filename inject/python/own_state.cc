#include "inject/python/own_state.h"

#include <link.h>

#include <span>
#include <utility>

#include "collector/base/system.h"
#include "inject/linking/hook.h"

namespace gpuprof::python {
namespace {

// The argument of the loader's __tls_get_addr.
struct TlsIndex {
  size_t module, offset;
};
using AddressInTls = void** (*)(const TlsIndex*);
constinit AddressInTls address_in_tls = nullptr;
constinit TlsIndex state_index{};

// An interpreter may be unloaded before it has started, and another loaded. This counts them.
constinit std::atomic<unsigned> loads{0};
GPROF_THREAD_LOCAL unsigned located_in_load = 0;
GPROF_THREAD_LOCAL void** own_state = nullptr;

void* OwnState() { return located_in_load == loads ? *own_state : nullptr; }

struct TlsOfModule {
  uint64_t function;
  bool is_program = true;
  size_t module = 0, bytes = 0;
};

int FindTlsOfModule(dl_phdr_info* module, size_t /*size*/, void* data) {
  auto& tls = *static_cast<TlsOfModule*>(data);
  bool holds_function = false;
  size_t bytes = 0;
  for (const Elf64_Phdr& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type == PT_TLS) bytes = segment.p_memsz;
    holds_function |= segment.p_type == PT_LOAD &&
                      tls.function - module->dlpi_addr - segment.p_vaddr < segment.p_memsz;
  }
  if (holds_function) {
    tls.module = module->dlpi_tls_modid;
    tls.bytes = bytes;
  } else {
    tls.is_program = false;  // The program comes first.
  }
  return holds_function ? 1 : 0;
}

}  // namespace

bool MakeOwnStateSafe(Layout& layout) {
  state_index = {};
  if (layout.minor < 15) return true;
  TlsOfModule tls{.function = reinterpret_cast<uint64_t>(layout.this_thread_state)};
  dl_iterate_phdr(FindTlsOfModule, &tls);
  if (tls.is_program) return true;
  address_in_tls = reinterpret_cast<AddressInTls>(NextDlsym()(RTLD_DEFAULT, "__tls_get_addr"));
  if (address_in_tls == nullptr) return false;

  // The variable has no symbol, so we put a mark in each of this thread's until it is given back.
  const SignalBlock block(kAllSignals);
  for (TlsIndex index{tls.module, 0}; index.offset + 8 <= tls.bytes; index.offset += 8) {
    void*& word = *address_in_tls(&index);
    void* const value = std::exchange(word, &tls);
    const bool is_found = layout.this_thread_state() == &tls;
    word = value;
    if (!is_found) continue;
    state_index = index;
    ++loads;
    LocateOwnState();
    layout.this_thread_state = OwnState;
    return true;
  }
  return false;
}

void LocateOwnState() {
  if (state_index.module == 0 || located_in_load == loads) return;
  own_state = address_in_tls(&state_index);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  located_in_load = loads;
}

}  // namespace gpuprof::python
