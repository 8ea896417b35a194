// stackless-size TRACE...: prints how many bytes the traces would take without their stacks.
#include <zstd.h>

#include <fstream>
#include <iostream>
#include <sstream>

#include "collector/format/framing.h"
#include "collector/format/schema.h"
#include "collector/format/trace.pb.h"

namespace gpuprof {
namespace {

std::string WithoutStacks(std::string_view payload) {
  std::string message(format::kMaxFrameBytes, '\0');
  const size_t size =
      ZSTD_decompress(message.data(), message.size(), payload.data(), payload.size());
  pb::Frame frame;
  if (ZSTD_isError(size) || !frame.ParseFromArray(message.data(), static_cast<int>(size))) {
    throw std::runtime_error("a frame is damaged");
  }
  frame.clear_stacks();
  frame.clear_modules();
  for (auto& track : *frame.mutable_tracks()) {
    auto& columns = *track.mutable_columns();
    const auto is_stack = [](const auto& column) {
      return static_cast<int>(column.field()) == static_cast<int>(format::Field::kStack);
    };
    columns.erase(std::remove_if(columns.begin(), columns.end(), is_stack), columns.end());
  }
  return frame.SerializeAsString();
}

size_t StacklessSize(const char* path) {
  const std::string file = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  format::Framer framer;
  size_t size = sizeof(format::FileHeader);
  for (std::string_view rest = std::string_view(file).substr(size); !rest.empty();) {
    const auto header = format::ParseFrameHeader(rest);
    if (!header) throw std::runtime_error("a frame is damaged");
    size += framer.Wrap(WithoutStacks(rest.substr(sizeof *header, header->size)), 0).size();
    rest = rest.substr(sizeof *header + header->size);
  }
  return size;
}

}  // namespace
}  // namespace gpuprof

int main(int count, char** words) try {
  size_t size = 0;
  for (int i = 1; i < count; ++i) size += gpuprof::StacklessSize(words[i]);
  std::cout << size << '\n';
} catch (const std::exception& error) {
  std::cerr << "stackless-size: " << error.what() << '\n';
  return 1;
}
