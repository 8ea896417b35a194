// A copy of the trace as it was at one moment. It is made a little at a time, since the program's
// threads would wait for a writer that stayed away from their rings.
//
// For the writer thread alone. Methods return 0 or an errno value.
#pragma once

#include <string>
#include <string_view>

#include "collector/files/trace_output.h"

namespace gpuprof {

class TraceCopy {
 public:
  TraceCopy() = default;
  TraceCopy(const TraceCopy&) = delete;
  ~TraceCopy();  // Removes a copy that has not been published.

  // The copy is written to `path`, and gets `last_frame` after the trace's own.
  int Begin(const TraceOutput& trace, std::string last_frame, const std::string& path);
  // Copies until it is whole, or until about `deadline`, in SteadyNs.
  int Continue(uint64_t deadline);
  bool IsWhole() const { return rest_.empty() && last_frame_.empty(); }
  int Publish(const std::string& path);

  uint64_t Size() const { return file_.Size(); }
  void ReleaseDescriptor() { file_.Close(); }

 private:
  // A mapping keeps the bytes of a trace that the flight recorder replaces, and needs no descriptor
  // that the program could close. Only the kernel reads it, so a trace that is cut gives no SIGBUS.
  std::string_view rest_;
  std::string last_frame_;
  TraceOutput file_;
  bool is_ours_ = false;
};

}  // namespace gpuprof
