#include "inject/python/redirect.h"

#include <link.h>

#include "inject/linking/hook.h"
#include "inject/linking/imports.h"

namespace gpuprof::python {

void RedirectImportsOfModule(void* function, bool (*wanted)(const char* symbol, bool is_weak),
                             void* replacement) {
  Dl_info place{};
  void* module = nullptr;
  if (function == nullptr || dladdr1(function, &place, &module, RTLD_DL_LINKMAP) == 0) return;
  for (const ImportSlot& slot : FindImports(wanted)) {
    if (slot.module_base == static_cast<const link_map*>(module)->l_addr) slot.Write(replacement);
  }
}

}  // namespace gpuprof::python
