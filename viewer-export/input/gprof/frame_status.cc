#include "viewer-export/input/gprof/frame_status.h"

#include "viewer-export/input/gprof/messages.h"
#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {
namespace {

constexpr size_t kMaxNotices = 64;

void AddLoss(FrameStatus& status, std::string_view message) {
  using Tag = format::LossTag;
  uint64_t reason = 0, count = 0;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    if (tag == Tag::kReason) reason = field.number;
    if (tag == Tag::kCount) count = field.number;
  });
  status.losses[std::min<uint64_t>(reason, status.losses.size() - 1)] += count;
}

void AddEnd(FrameStatus& status, std::string_view message) {
  using Tag = format::EndTag;
  status.ending = format::Ending::kUnclean;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    if (tag == Tag::kReason) status.ending = static_cast<format::Ending>(field.number);
    if (tag == Tag::kTime) status.alive_at = std::max(status.alive_at, HostTime{field.number});
  });
}

}  // namespace

std::optional<FrameStatus> ParseFrameStatus(std::string_view message) try {
  using Tag = format::FrameTag;
  FrameStatus status;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    if (tag == Tag::kProcess) status.process = ParseProcess(field.bytes);
    if (tag == Tag::kNotices && status.notices.size() < kMaxNotices) {
      status.notices.emplace_back(field.Text());
    }
    if (tag == Tag::kRemarks && status.remarks.size() < kMaxNotices) {
      status.remarks.emplace_back(field.Text());
    }
    if (tag == Tag::kLosses) AddLoss(status, field.bytes);
    if (tag == Tag::kAliveAt) status.alive_at = std::max(status.alive_at, HostTime{field.number});
    if (tag == Tag::kWallOffset) status.wall_offset = field.Signed();
    if (tag == Tag::kEnd) AddEnd(status, field.bytes);
    if (tag == Tag::kKeptFrom) status.kept_from = field.number;
    if (tag == Tag::kDiscarded) status.discarded = field.number;
    if (tag == Tag::kKeptPart) status.kept_part = field.number;
    if (tag == Tag::kMoreIsKept) status.more_is_kept = field.number != 0;
    if (tag == kSymbolsTag) status.has_symbols = true;
  });
  return status;
} catch (const MalformedMessage&) {
  return std::nullopt;
}

}  // namespace gpuprof
