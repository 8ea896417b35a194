#pragma once

#include <future>
#include <string>

#include "viewer-export/input/foreign/byte_stream.h"

namespace gpuprof::foreign {

// A ByteStream that decompresses its next block on another thread, while the caller uses this one.
class ReadAhead {
 public:
  explicit ReadAhead(const std::string& path) : stream_(path) { FetchNext(); }

  // Appends `size` bytes or more. Returns false if the content ended first.
  bool AppendTo(std::string& text, size_t size) {
    for (const size_t wanted = text.size() + size; text.size() < wanted && next_.valid();) {
      const std::string block = next_.get();
      if (block.size() == kBlockBytes) FetchNext();
      text += block;
    }
    return next_.valid();
  }

  const std::string& Damage() const {
    if (next_.valid()) next_.wait();
    return stream_.Damage();
  }

 private:
  static constexpr size_t kBlockBytes = 256 << 10;

  void FetchNext() {
    next_ = std::async([this] {
      std::string block(kBlockBytes, '\0');
      block.resize(stream_.Read(block.data(), block.size()));
      return block;
    });
  }

  ByteStream stream_;
  std::future<std::string> next_;  // It comes last, so that its thread ends first.
};

}  // namespace gpuprof::foreign
