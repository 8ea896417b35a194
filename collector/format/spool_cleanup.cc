#include "collector/format/spool_cleanup.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <memory>
#include <protozero/pbf_message.hpp>

#include "collector/format/framing.h"
#include "collector/format/mapped_spool.h"
#include "collector/format/spool_recovery.h"

namespace gpuprof::format {
namespace {

// Every recording process tidies, so the work of each must not grow with the job.
constexpr int kMostEntries = 4096;
constexpr std::chrono::milliseconds kMostTime{500};
// A spool that is still without a header after this long was cut off as it was made.
constexpr time_t kCreationSeconds = 60;
// A spool whose trace may only be out of our sight is kept for this long.
constexpr time_t kUnseenSeconds = time_t{7} * 24 * 3600;

enum class TraceState : uint8_t { kThere, kGone, kUnknown };

// A later process may have written another trace under the name that the spool remembers.
TraceState StateOf(const std::string& trace_path, const SpoolHeader& header) {
  const File trace(open(trace_path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (!trace) return errno == ENOENT ? TraceState::kGone : TraceState::kUnknown;
  char bytes[sizeof(FrameHeader)]{};
  const bool is_read = pread(trace.Get(), bytes, sizeof bytes, sizeof(FileHeader)) == sizeof bytes;
  const auto first = is_read ? ParseFrameHeader({bytes, sizeof bytes}) : std::nullopt;
  if (!first) return TraceState::kUnknown;
  return first->payload_checksum == header.first_frame_checksum ? TraceState::kThere
                                                                : TraceState::kGone;
}

uint32_t ParentOf(const SpoolHeader& header) try {
  const std::string_view message = View(header.process);
  protozero::pbf_message<ProcessTag> process(message.data(), message.size());
  const bool is_known = process.next(ProcessTag::kParentPid, protozero::pbf_wire_type::varint);
  return is_known ? process.get_uint32() : 0;
} catch (const protozero::exception&) {
  return 0;
}

// `beside` is the path of the trace that the spool is named after, or empty in a shared folder.
void Tidy(const std::string& path, const std::string& beside, uint32_t parent) {
  std::string trace_path = beside;
  {
    const MappedSpool spool(path, O_RDWR);
    const struct stat& status = spool.Status();
    if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || spool.Error() != 0) return;
    const SpoolHeader* header = spool.Header();
    if (header == nullptr) {
      const bool is_blank = spool.Bytes().substr(0, 8).find_first_not_of('\0') == std::string::npos;
      const bool is_old = time(nullptr) - status.st_mtime > kCreationSeconds;
      if (is_blank && is_old && !spool.IsLive(LOCK_EX, status.st_mtime)) unlink(path.c_str());
      return;
    }
    if (beside.empty()) trace_path = View(header->trace_path);
    const TraceState state = StateOf(trace_path, *header);
    if (state == TraceState::kGone && !spool.IsLive(LOCK_EX, 0) &&
        (!beside.empty() || path.find("/" + SharedSpoolPrefix()) != std::string::npos ||
         time(nullptr) - status.st_mtime > kUnseenSeconds)) {
      unlink(path.c_str());
    }
    if (state != TraceState::kThere || (!beside.empty() && ParentOf(*header) != parent)) return;
  }
  FoldSpool(path, trace_path, 0);
}

}  // namespace

// A new mount namespace may get the number of one that has ended, but its root is younger.
std::string SharedSpoolPrefix() {
  struct stat mounts{}, root{};
  stat("/proc/self/ns/mnt", &mounts);
  stat("/", &root);
  return std::string(kSharedSpoolPrefix) + std::to_string(mounts.st_ino) + "." +
         std::to_string(root.st_ctim.tv_nsec) + "-";
}

void TidySpools(const std::string& folder, uint32_t parent) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return;
  const auto deadline = std::chrono::steady_clock::now() + kMostTime;
  for (int seen = 0; seen < kMostEntries; ++seen) {
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) return;
    const std::string_view name = entry->d_name;
    if (!name.ends_with(kSpoolSuffix)) continue;
    const std::string path = folder + "/" + entry->d_name;
    const std::string stem = path.substr(0, path.size() - kSpoolSuffix.size());
    if (stem.ends_with(".gprof")) {
      if (parent != 0 || access(stem.c_str(), F_OK) != 0) Tidy(path, stem, parent);
    } else if (name.starts_with(kSharedSpoolPrefix)) {
      Tidy(path, "", parent);
    }
    if (std::chrono::steady_clock::now() > deadline) return;
  }
}

}  // namespace gpuprof::format
