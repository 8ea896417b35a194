// CPython counts threads by reading /proc/self/stat through fopen, which nothing else in it does.
// Python code opens files by descriptor, and so still reads the truth.
#include "inject/python/fork_warning.h"

#include <cstdio>
#include <cstring>

#include "inject/linking/hook.h"
#include "inject/python/redirect.h"
#include "inject/session/threads.h"

namespace gpuprof::python {
namespace {

FILE* OpenWithProgramsThreads(const char* path, const char* mode) {
  constexpr int kFieldsBeforeThreads = 17;  // After the name, which may hold spaces.
  if (std::strcmp(path, "/proc/self/stat") != 0) return fopen64(path, mode);
  FILE* file = fopen64(path, mode);
  char line[1024] = {};
  if (file == nullptr || std::fread(line, 1, sizeof line - 1, file) == 0) return file;
  char* field = std::strrchr(line, ')');
  for (int i = 0; i <= kFieldsBeforeThreads && field != nullptr; ++i) {
    field = std::strchr(field + 1, ' ');
  }
  FILE* copy = field != nullptr ? fmemopen(nullptr, sizeof line, "w+") : nullptr;
  if (copy != nullptr) {
    char* rest = nullptr;
    const long threads = std::min<long>(std::strtol(field, &rest, 10), LiveThreadCount());
    std::fprintf(copy, "%.*s %ld%s", static_cast<int>(field - line), line, threads, rest);
    std::fclose(std::exchange(file, copy));
  }
  std::fseek(file, 0, SEEK_SET);
  return file;
}

bool IsFopen(const char* symbol, bool /*is_weak*/) {
  return std::strcmp(symbol, "fopen") == 0 || std::strcmp(symbol, "fopen64") == 0;
}

}  // namespace

void PreventForkWarning(void* library) {
  void* since_3_12 = NextDlsym()(library, "PyUnstable_Code_New");
  RedirectImportsOfModule(since_3_12, IsFopen, reinterpret_cast<void*>(OpenWithProgramsThreads));
}

}  // namespace gpuprof::python
