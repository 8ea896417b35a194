// From 3.12, os.fork warns if the process has other threads, and so would warn of ours.
#pragma once

namespace gpuprof::python {

// Has the interpreter that dlsym finds in `library` count only the program's threads.
void PreventForkWarning(void* library);

}  // namespace gpuprof::python
