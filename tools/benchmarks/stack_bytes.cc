// stack-bytes TRACE...: prints how much smaller the traces would be without their stacks.
#include <zstd.h>

#include <fstream>
#include <iostream>
#include <sstream>

#include "collector/format/framing.h"
#include "collector/format/schema.h"
#include "collector/format/trace.pb.h"

namespace gpuprof {
namespace {

int64_t SavedWithoutStacks(std::string_view payload) {
  std::string message(format::kMaxFrameBytes, '\0');
  const size_t size =
      ZSTD_decompress(message.data(), message.size(), payload.data(), payload.size());
  pb::Frame frame;
  if (ZSTD_isError(size) || !frame.ParseFromArray(message.data(), static_cast<int>(size))) {
    throw std::runtime_error("a frame is damaged");
  }
  format::Framer framer;
  const auto compressed = [&] { return std::ssize(framer.Wrap(frame.SerializeAsString(), 0)); };
  const int64_t whole = compressed();
  frame.clear_stacks();
  frame.clear_modules();
  for (auto& track : *frame.mutable_tracks()) {
    auto& columns = *track.mutable_columns();
    const auto is_stack = [](const auto& column) {
      return static_cast<int>(column.field()) == static_cast<int>(format::Field::kStack);
    };
    columns.erase(std::remove_if(columns.begin(), columns.end(), is_stack), columns.end());
  }
  return whole - compressed();
}

int64_t StackBytes(const char* path) {
  const std::string file = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  int64_t size = 0;
  for (auto rest = std::string_view(file).substr(sizeof(format::FileHeader)); !rest.empty();) {
    const auto header = format::ParseFrameHeader(rest);
    if (!header) throw std::runtime_error("a frame is damaged");
    size += SavedWithoutStacks(rest.substr(sizeof *header, header->size));
    rest = rest.substr(sizeof *header + header->size);
  }
  return size;
}

}  // namespace
}  // namespace gpuprof

int main(int count, char** words) try {
  int64_t size = 0;
  for (int i = 1; i < count; ++i) size += gpuprof::StackBytes(words[i]);
  std::cout << size << '\n';
} catch (const std::exception& error) {
  std::cerr << "stack-bytes: " << error.what() << '\n';
  return 1;
}
