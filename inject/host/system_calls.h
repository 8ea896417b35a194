// Every system call that the library may make, itself or through libc, and how much it needs each.
// A test compares the list with what strace sees.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string_view>

namespace gpuprof {

struct SystemCall {
  enum Need : uint8_t {
    kMustWork,     // Nothing can be recorded if it fails.
    kMustReturn,   // It may fail, but libc makes it for us, so we cannot leave it out.
    kDispensable,  // It is made only through Syscall, which can refuse it.
  };
  std::string_view name;
  long number;
  Need need;
};

std::span<const SystemCall> OurSystemCalls();

// What a seccomp filter does to a call.
enum class Treatment : uint8_t { kAllowed, kAlwaysFails, kMayKill };

// The calls of OurSystemCalls that filters rule out, as a bit for each index. Async-signal-safe.
class Refusals {
 public:
  void Add(size_t index, Treatment treatment);
  bool Has(long number) const;
  // The first call for want of which nothing can be recorded, or null.
  const SystemCall* Fatal() const;
  // Has Syscall refuse these calls from now on.
  void Enforce() const;
  static Refusals Enforced();

  std::bitset<128> bits;
};

}  // namespace gpuprof
