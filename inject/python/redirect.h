// Stands in front of a function of libc for the interpreter alone.
#pragma once

namespace gpuprof::python {

// Sends the `wanted` imports of the module that holds `function` to `replacement`.
void RedirectImportsOfModule(void* function, bool (*wanted)(const char* symbol, bool is_weak),
                             void* replacement);

}  // namespace gpuprof::python
