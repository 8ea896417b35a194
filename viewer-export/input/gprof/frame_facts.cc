#include "viewer-export/input/gprof/frame_facts.h"

#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {
namespace {

constexpr size_t kMaxNotices = 64;

void AddCommandWord(Process& process, std::string_view word) {
  if (process.command.empty()) {
    process.program = word.substr(word.rfind('/') + 1);
  } else if (process.command.size() < format::kMaxNameBytes) {
    process.command += ' ';
  } else {
    return;
  }
  process.command += word;
}

Process ParseProcess(std::string_view message) {
  using Tag = format::ProcessTag;
  Process process;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    // clang-format off
    switch (tag) {
      case Tag::kRun: process.run = field.Text(); break;
      case Tag::kRunIsShared: process.run_is_shared = field.number != 0; break;
      case Tag::kRank: process.rank = field.number; break;
      case Tag::kWorldSize: process.world_size = field.number; break;
      case Tag::kHost: process.host = field.Text(); break;
      case Tag::kBootId: process.boot_id = field.Text(); break;
      case Tag::kPid: process.pid = field.number; break;
      case Tag::kParentPid: process.parent_pid = field.number; break;
      case Tag::kCommand: AddCommandWord(process, field.Text()); break;
      case Tag::kStartedAt: process.started_at = field.number; break;
      case Tag::kWindowStart: process.window_start = field.number; break;
      case Tag::kWallOffset: process.wall_offset = field.Signed(); break;
      case Tag::kToken: process.token = field.number; break;
      case Tag::kSpoolPath: process.spool_path = field.Text(); break;
      case Tag::kRecorder: process.recorder = field.Text(); break;
      case Tag::kHasCaptures: process.has_captures = field.number != 0; break;
      case Tag::kKeepLast: process.keep_last = field.number; break;
      default: break;
    }
    // clang-format on
  });
  return process;
}

void AddLoss(FrameFacts& facts, std::string_view message) {
  using Tag = format::LossTag;
  uint64_t reason = 0, count = 0;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    if (tag == Tag::kReason) reason = field.number;
    if (tag == Tag::kCount) count = field.number;
  });
  facts.losses[std::min<uint64_t>(reason, facts.losses.size() - 1)] += count;
}

void AddEnd(FrameFacts& facts, std::string_view message) {
  using Tag = format::EndTag;
  facts.ending = format::Ending::kUnclean;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    if (tag == Tag::kReason) facts.ending = static_cast<format::Ending>(field.number);
    if (tag == Tag::kTime) facts.alive_at = std::max(facts.alive_at, field.number);
  });
}

}  // namespace

std::optional<FrameFacts> ParseFrameFacts(std::string_view message) try {
  using Tag = format::FrameTag;
  FrameFacts facts;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    if (tag == Tag::kProcess) facts.process = ParseProcess(field.bytes);
    if (tag == Tag::kNotices && facts.notices.size() < kMaxNotices) {
      facts.notices.emplace_back(field.Text());
    }
    if (tag == Tag::kLosses) AddLoss(facts, field.bytes);
    if (tag == Tag::kAliveAt) facts.alive_at = std::max(facts.alive_at, field.number);
    if (tag == Tag::kWallOffset) facts.wall_offset = field.Signed();
    if (tag == Tag::kEnd) AddEnd(facts, field.bytes);
    if (tag == Tag::kKeptFrom) facts.kept_from = field.number;
    if (tag == Tag::kKeptPart) facts.kept_part = field.number;
    if (tag == Tag::kMoreIsKept) facts.more_is_kept = field.number != 0;
    if (tag == kSymbolsTag) facts.has_symbols = true;
  });
  return facts;
} catch (const MalformedMessage&) {
  return std::nullopt;
}

}  // namespace gpuprof
