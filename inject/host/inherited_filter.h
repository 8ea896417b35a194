// Finds what the seccomp filters that a process starts under do to our system calls. Filters cannot
// be read without privilege, so a child tries each call, and dies in our place.
#pragma once

#include <string>
#include <string_view>

#include "inject/host/system_calls.h"

namespace gpuprof {

// The variable in which a process hands its findings to its descendants.
inline constexpr const char* kFilterVariable = "GPROF_INTERNAL_SECCOMP";

struct InheritedFilter {
  Refusals refusals;
  std::string for_children;  // The variable's new value; empty if there is no filter.
  bool is_news = false;      // No ancestor has found this.
};

// `from_parent` is the variable's value. For start-up only.
InheritedFilter StudyInheritedFilter(std::string_view from_parent);

// The variable's value for the children of a process that installs a filter of its own.
std::string DescribeForChildren(const Refusals& refusals);

}  // namespace gpuprof
