// How a trace names a CUDA call, and the role that follows from the name. The library and the
// importers must agree on both.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "collector/format/schema.h"

namespace gpuprof::format {

inline bool StartsWithAny(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

// The name without any _vN, _ptsz and _ptds.
inline std::string_view PlainCallName(std::string_view name) {
  for (;;) {
    size_t digits = 0;
    while (digits < name.size() && name[name.size() - 1 - digits] >= '0' &&
           name[name.size() - 1 - digits] <= '9') {
      ++digits;
    }
    if (digits > 0 && name.substr(0, name.size() - digits).ends_with("_v")) {
      name.remove_suffix(digits + 2);
    } else if (name.ends_with("_ptsz") || name.ends_with("_ptds")) {
      name.remove_suffix(5);
    } else {
      return name;
    }
  }
}

// The plain name without "cuda" or "cu", which makes it the same for the runtime and the driver.
inline std::string_view VerbOf(std::string_view name) {
  name = PlainCallName(name);
  for (std::string_view prefix : {"__cuda", "cuda", "cu64", "cu"}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

inline Role RoleOf(std::string_view verb) {
  if (verb.starts_with("LaunchHostFunc") || verb == "StreamAddCallback") return Role::kHostLaunch;
  if (verb.starts_with("Launch")) return Role::kLaunch;
  if (verb == "GraphLaunch") return Role::kGraphLaunch;
  if (verb.starts_with("Memcpy")) return Role::kCopy;
  if (verb.starts_with("Memset")) return Role::kSet;
  if (verb.ends_with("Synchronize") || verb.ends_with("WaitEvent") ||
      StartsWithAny(verb, {"StreamWaitValue", "WaitExternal"})) {
    return Role::kWait;
  }
  if (StartsWithAny(verb, {"Malloc", "MemAlloc", "HostAlloc", "HostRegister", "MemHostAlloc",
                           "MemHostRegister", "MemCreate", "ArrayCreate", "Array3DCreate",
                           "MipmappedArrayCreate"})) {
    return Role::kAllocate;
  }
  if (StartsWithAny(verb, {"Free", "MemFree", "HostUnregister", "MemHostUnregister", "MemRelease",
                           "ArrayDestroy", "MipmappedArrayDestroy"})) {
    return Role::kFree;
  }
  return Role::kOther;
}

}  // namespace gpuprof::format
