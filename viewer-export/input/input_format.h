// A format that can be read is a folder beside this file, and a line in inputs.cc.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/model/event_source.h"

namespace gpuprof {

enum class Content : uint8_t { kOther, kRecording, kOurExport };

inline constexpr size_t kHeadBytes = 64 << 10;

struct InputFormat {
  // Whether a file of this name is taken from a folder whatever it holds, so that damage gets a
  // message. One that the user names is always tried.
  bool (*is_listed)(std::string_view path);
  // For the folder's other files. `head` is the first kHeadBytes, decompressed.
  Content (*recognise)(const std::string& path, std::string_view head);
  // A trace for each process in the file, or none if the file is of another format. Throws Error,
  // naming the cause, if the file is of this format and cannot be used.
  std::vector<Trace> (*open)(const std::string& path);
  // A source for Serialise to read into.
  std::shared_ptr<EventSource> (*make_empty_source)();
};

}  // namespace gpuprof
