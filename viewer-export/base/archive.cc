#include "viewer-export/base/archive.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace gpuprof {
namespace {

constexpr size_t kBlockBytes = 256 << 10;

[[noreturn]] void Mismatch() {
  throw std::runtime_error(
      "the processes do not understand each other; run the same build with the same arguments in "
      "all of them");
}

}  // namespace

void Archive::Write(const Serialiser& serialise, Sink sink) {
  Archive archive;
  archive.sink_ = std::move(sink);
  serialise(archive);
  if (!archive.block_.empty()) archive.sink_(archive.block_);
}

void Archive::Read(const Serialiser& serialise, Source source) {
  Archive archive;
  archive.source_ = std::move(source);
  serialise(archive);
  if (archive.read_ != archive.block_.size() || !archive.source_().empty()) Mismatch();
}

void Archive::Bytes(void* bytes, size_t size) {
  for (char *next = static_cast<char*>(bytes), *end = next + size; next != end;) {
    if (IsReading()) {
      if (read_ == block_.size()) {
        block_ = source_();
        read_ = 0;
        if (block_.empty()) Mismatch();
      }
      const size_t part = block_.copy(next, end - next, read_);
      read_ += part;
      next += part;
    } else {
      const size_t part = std::min<size_t>(end - next, kBlockBytes - block_.size());
      block_.append(next, part);
      next += part;
      if (block_.size() < kBlockBytes) continue;
      sink_(block_);
      block_.clear();
    }
  }
}

void Archive::One(Name& name) {
  const size_t number =
      Count(IsReading() ? 0 : numbers_.try_emplace(name, names_.size()).first->second);
  if (number == names_.size()) {
    std::string text(name.View());
    One(text);
    names_.emplace_back(text);
  }
  if (number >= names_.size()) Mismatch();
  name = names_[number];
}

}  // namespace gpuprof
