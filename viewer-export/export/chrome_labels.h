// The parts of Chrome JSON events that are the same for every event with one label.
#pragma once

#include <cstdint>
#include <string>

#include "viewer-export/read/observer.h"
#include "viewer-export/read/stack_names.h"

namespace gpuprof {

struct ChromeLabel {
  std::string members;    // `,"cat":...,"name":...`
  std::string arguments;  // Members of "args", each after a comma.
};

ChromeLabel DescribeAnnotation(const Label& label, std::string_view name);
// `stack` is null if the call has none.
ChromeLabel DescribeCall(const Label& label, const Stack* stack);
ChromeLabel DescribeOperator(const Label& label, Name site);
ChromeLabel DescribeMemoryChange(const Label& label, bool is_free, Name site);
ChromeLabel DescribeOperation(const Operation& operation, Name name);

// The members of "args" for what a call sends, receives or takes part in.
std::string TransferArguments(std::span<const Transfer> transfers);

// A JSON value. Integers that a double cannot hold, infinities and NaN become strings.
std::string PayloadValue(format::PayloadType type, uint64_t bits);

}  // namespace gpuprof
