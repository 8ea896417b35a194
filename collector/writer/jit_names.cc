#include "collector/writer/jit_names.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <optional>

#include "collector/base/clock.h"
#include "collector/base/process_tables.h"
#include "collector/base/system.h"
#include "collector/format/file.h"
#include "collector/format/framing.h"

namespace gpuprof {
namespace {

constexpr size_t kMostWantedAddresses = 64 << 10, kMostMapEntries = 256 << 10;
constexpr size_t kMapChunkBytes = 64 << 10, kMostMapBytesAtOnce = 32 << 20;
constexpr size_t kLongestJitName = 512;

// Takes a hexadecimal number, and the spaces after it, off the front.
std::optional<uint64_t> TakeHexField(std::string_view& text) {
  if (text.starts_with("0x")) text.remove_prefix(2);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  const size_t next = text.find_first_not_of(' ', end - text.data());
  if (error != std::errc() || next == std::string_view::npos || *end != ' ') return std::nullopt;
  text.remove_prefix(next);
  return value;
}

}  // namespace

void JitNames::Want(uint64_t address) {
  if (wanted_.size() < kMostWantedAddresses) has_new_wishes_ |= wanted_.insert(address).second;
}

std::vector<JitNames::Function> JitNames::Take() {
  if (wanted_.empty()) return {};
  // Anybody may put a file there. Its time is that of the kernel's latest tick.
  constexpr uint64_t kLongestTick = 10 * kMillisecond;
  const std::string path = "/tmp/perf-" + std::to_string(Syscall(SYS_getpid)) + ".map";
  const format::File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.Get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid() ||
      ToNs(status.st_mtim) + kLongestTick < started_at_ + WallOffset()) {
    return {};
  }
  const uint64_t bytes_before = bytes_read_;
  ReadNewLines(file.Get(), status.st_size);
  if (!std::exchange(has_new_wishes_, false) && bytes_read_ == bytes_before) return {};

  std::vector<Function> functions;
  std::erase_if(wanted_, [&](uint64_t address) {
    const auto after = entries_.upper_bound(address);
    if (after == entries_.begin()) return false;
    auto& [start, entry] = *std::prev(after);
    if (address - start >= entry.size) return false;
    if (std::exchange(entry.is_taken, true)) return true;
    std::string name(entry.name_size, '\0');
    if (pread(file.Get(), name.data(), name.size(), entry.name_offset) == std::ssize(name)) {
      functions.push_back({start, entry.size, std::move(name)});
    }
    return true;
  });
  return functions;
}

void JitNames::ReadNewLines(int file, uint64_t file_size) {
  if (file_size < bytes_read_) {  // It has been written afresh.
    entries_.clear();
    bytes_read_ = 0;
  }
  const uint64_t limit = std::min(file_size, bytes_read_ + kMostMapBytesAtOnce);
  std::string chunk;
  while (bytes_read_ < limit) {
    chunk.resize(kMapChunkBytes);
    chunk.resize(std::max<ssize_t>(pread(file, chunk.data(), chunk.size(), bytes_read_), 0));
    size_t start = 0;
    for (size_t end = 0; (end = chunk.find('\n', start)) != std::string::npos; start = end + 1) {
      AddLine(std::string_view(chunk).substr(start, end - start), bytes_read_ + start);
    }
    // The last line may still be on its way. One that fills a chunk is of no use.
    if (start == 0 && chunk.size() < kMapChunkBytes) return;
    bytes_read_ += start != 0 ? start : chunk.size();
  }
}

// "START SIZE name". A later line displaces those that it overlaps, whose code has been freed.
void JitNames::AddLine(std::string_view line, uint64_t offset) {
  std::string_view name = line;
  const std::optional<uint64_t> start = TakeHexField(name);
  const std::optional<uint64_t> size = start ? TakeHexField(name) : std::nullopt;
  if (!size || *size == 0 || *start + *size < *start) return;
  auto first = entries_.upper_bound(*start);
  if (first != entries_.begin() && *start - std::prev(first)->first < std::prev(first)->second.size)
    --first;
  entries_.erase(first, entries_.lower_bound(*start + *size));
  if (entries_.size() == kMostMapEntries) {
    StoreRemark({"the perf map lists too many functions: the later ones have no names"});
    return;
  }
  entries_[*start] = {*size, offset + line.size() - name.size(),
                      static_cast<uint32_t>(std::min(name.size(), kLongestJitName)), false};
}

}  // namespace gpuprof
