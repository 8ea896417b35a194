// What a thread can be doing. docs/reference/reports.md defines the states.
#pragma once

#include <string_view>

#include "viewer-export/model/label.h"

namespace gpuprof {

using format::State;

std::string_view StateName(State state);

// Of a thread in an OS call, or seen blocked.
State StateOfWait(const Label& wait);
// Of a thread in a call of MPI's or CUDA's, or kNone if the call is work like any other.
State StateOfCall(const Label& call);

// Whether the thread is off the CPU until something else happens.
constexpr bool IsBlocked(State state) {
  using enum State;
  return state == kGil || state == kIo || state == kSleep || state == kLock || state == kChild;
}

// Whether a call is one by which idle threads wait for work, rather than one that holds up work in
// hand, as a mutex or a read does.
bool MayAwaitWork(const Label& wait);

}  // namespace gpuprof
