// NVIDIA's own libcupti of the version being imitated, for the calls that need no GPU.
#pragma once

#include <cupti.h>

namespace gpuprof::standin::cupti {

struct RealLibrary {
  decltype(&cuptiActivityGetNextRecord) get_next_record;
  decltype(&cuptiGetCallbackName) get_callback_name;
  decltype(&cuptiGetResultString) get_result_string;
  decltype(&cuptiGetTimestamp) get_timestamp;
  decltype(&cuptiGetVersion) get_version;
};

const RealLibrary& Real();

}  // namespace gpuprof::standin::cupti
