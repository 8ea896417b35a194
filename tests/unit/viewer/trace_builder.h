// Writes small traces, and reads them back.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "viewer-export/input/trace_writer.h"
#include "viewer-export/reports/summary.h"

namespace gpuprof::test {

using format::Api, format::Direction, format::Field, format::Kind, format::Memory,
    format::PayloadType, format::Role, format::Scope, format::StreamType, format::TransferType;
using Fields = std::vector<FieldValue>;

Label Named(const std::string& name, const std::string& domain = "");

// One level of a stack. It reaches the reader as an address with a packed name, or as a frame of
// Python's if its module is a script.
struct Function {
  std::string name;
  std::string file = "/src/app.cu";
  uint32_t line = 1;
  std::string module = "/home/me/app";
};
using Functions = std::vector<Function>;  // Outermost first.

// A transfer within an MPI call.
struct Part {
  TransferType type;
  uint64_t number;
  std::optional<uint32_t> peer;
  Kind kind = Kind::kTransferStart;
  bool blocking = true;
  uint64_t bytes = 8;
  uint32_t tag = 0;
  uint64_t communicator = 1;
  uint32_t communicator_size = 0;  // The world's if 0.
};

// The process starts at time 0. Events go to thread 1 until Thread says otherwise.
class TraceBuilder {
 public:
  Process process{
      .run = "run", .host = "host", .pid = Pid{100}, .program = "app", .command = "./app"};

  TraceBuilder& Thread(uint32_t tid);
  TraceBuilder& NextFrame();
  TraceBuilder& AliveAt(uint64_t time);
  TraceBuilder& Notice(const std::string& text);
  TraceBuilder& Drop(uint64_t events);
  // For what the other methods cannot write.
  TraceBuilder& Write(std::function<void(TraceWriter&)> write);
  TraceBuilder& Add(Kind kind, uint64_t time, const Label& label = {}, const Fields& fields = {});

  TraceBuilder& Push(uint64_t time, const std::string& name, const std::string& domain = "");
  TraceBuilder& Pop(uint64_t time, const std::string& domain = "");
  TraceBuilder& Start(uint64_t time, const std::string& name, uint64_t id);
  TraceBuilder& End(uint64_t time, uint64_t id);
  TraceBuilder& Call(uint64_t start, uint64_t end, const Label& label, uint64_t id,
                     const Functions& stack = {});
  TraceBuilder& Launch(uint64_t start, uint64_t end, uint64_t id, const Functions& stack = {},
                       const std::string& kernel = "");
  // It stays open if `end` is 0.
  TraceBuilder& Mpi(uint64_t start, uint64_t end, const std::string& name,
                    const std::vector<Part>& parts, const Functions& stack = {});
  TraceBuilder& Device(uint32_t number, const std::string& uuid);
  // Where the kernels from here on run.
  TraceBuilder& OnDevice(uint32_t number);
  TraceBuilder& Kernel(uint64_t start, uint64_t end, const std::string& name, uint64_t id,
                       uint32_t stream = 7);
  TraceBuilder& Copy(uint64_t start, uint64_t end, uint64_t bytes, Direction direction,
                     Memory source, Memory target);
  TraceBuilder& Sample(uint64_t time, uint64_t duration, const Functions& stack,
                       uint64_t unsampled = 0);

  // The file's header, then each frame. The process exits at `exit_time`, if that is not 0.
  std::vector<std::string> Pieces(uint64_t exit_time) const;
  std::string Bytes(uint64_t exit_time = 1) const;

  // The value of a stack field.
  uint64_t StackOf(const Functions& stack);

 private:
  // They run once the process is final.
  std::vector<std::function<void(TraceWriter&)>> writes_;
  std::vector<Functions> stacks_{{}};
  uint32_t tid_ = 1, device_ = 0;
  TraceWriter::Track track_;
  uint64_t alive_at_ = 0;
};

std::string Join(const std::vector<std::string>& pieces);

// Of the one run that the traces form.
Job OpenJob(const std::vector<std::string>& traces, Passes passes, const ReadOptions& reading = {});
const ReportSpec* ReportNamed(std::string_view name);

struct Query {
  RowOptions rows;
  Window window;
  std::vector<std::string> user_code;
};

struct Result {
  std::string rows;   // A line for each, with the chosen columns joined by " | ".
  std::string notes;  // A line for each.
};

// `columns` are separated by spaces.
Result Read(const std::vector<std::string>& traces, const std::string& report,
            const std::string& columns, const Query& query = {});
inline Result Read(const std::string& trace, const std::string& report, const std::string& columns,
                   const Query& query = {}) {
  return Read(std::vector{trace}, report, columns, query);
}

// The contents of every exported file but the database, by suffix.
std::map<std::string, std::string> Convert(const std::vector<std::string>& traces,
                                           Window window = {});

}  // namespace gpuprof::test
