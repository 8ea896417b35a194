#pragma once

#include <stdexcept>
#include <string>

namespace gpuprof {

[[noreturn]] [[gnu::cold]] inline void BreakInvariant(const char* rule) {
  throw std::logic_error(std::string("internal error: it does not hold that ") + rule +
                         "; please report this, with the command that you ran");
}

// Checked in every build, since going on would give a wrong number. It is for our own mistakes: no
// input, however damaged, may break an invariant.
inline void Invariant(bool holds, const char* rule) {
  if (!holds) BreakInvariant(rule);
}

}  // namespace gpuprof
