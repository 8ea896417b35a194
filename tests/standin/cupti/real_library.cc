#include "tests/standin/cupti/real_library.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "tests/standin/cupti/rules.h"

namespace gpuprof::standin::cupti {
namespace {

template <typename Function>
void Find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(library != nullptr ? dlsym(library, name) : nullptr);
  if (function != nullptr) return;
  std::fprintf(stderr, "standin: cannot use the real CUPTI: %s\n", dlerror());
  std::abort();
}

RealLibrary Load() {
  // Opening by path gives a second library, although the two share a soname.
  void* library = dlopen(STANDIN_REAL_CUPTI, RTLD_NOW | RTLD_LOCAL);
  RealLibrary real{};
  Find(library, "cuptiActivityGetNextRecord", real.get_next_record);
  Find(library, "cuptiGetCallbackName", real.get_callback_name);
  Find(library, "cuptiGetResultString", real.get_result_string);
  Find(library, "cuptiGetTimestamp", real.get_timestamp);
  Find(library, "cuptiGetVersion", real.get_version);
  return real;
}

}  // namespace

const RealLibrary& Real() {
  static const RealLibrary real = Load();
  return real;
}

extern "C" {

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes,
                                       CUpti_Activity** record) {
  CheckStatelessCall(__func__);
  return Real().get_next_record(buffer, valid_bytes, record);
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  CheckStatelessCall(__func__);
  return Real().get_callback_name(domain, id, name);
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  CheckStatelessCall(__func__);
  return Real().get_version(version);
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
  CheckCall(__func__);
  return Real().get_timestamp(timestamp);
}

// Unchecked: a client must be able to explain the error that stopped it.
CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  return Real().get_result_string(result, text);
}

}  // extern "C"
}  // namespace gpuprof::standin::cupti
