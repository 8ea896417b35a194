#include "viewer-export/input/trace_writer.h"

#include <map>
#include <protozero/pbf_builder.hpp>
#include <tuple>
#include <unordered_map>

#include "collector/format/framing.h"
#include "viewer-export/base/invariant.h"
#include "viewer-export/input/gprof/frame_encoder.h"
#include "viewer-export/input/gprof/messages.h"
#include "viewer-export/input/gprof/packed_symbols.h"

namespace gpuprof {
namespace {

using format::FrameTag;
using protozero::pbf_builder;

// Leaves room for one more event with all that it refers to, and for the status.
constexpr size_t kFullFrameBytes = format::kMaxFrameBytes / 4;

}  // namespace

class TraceWriter::Encoder {
  friend class TraceWriter;

 public:
  Encoder(Output& output, const Process& process)
      : output_(output), process_(Encode(process)), wall_offset_(process.wall_offset) {
    output_ << format::EncodeFileHeader();
  }

 private:
  // Numbers encoded messages by their place in `table`.
  class Numbering {
   public:
    explicit Numbering(std::deque<std::string>& table) : table_(table) {}

    uint32_t Of(std::string encoded) {
      if (const auto found = numbers_.find(encoded); found != numbers_.end()) return found->second;
      const std::string& stored = table_.emplace_back(std::move(encoded));
      return numbers_[stored] = table_.size() - 1;
    }

   private:
    std::deque<std::string>& table_;
    std::unordered_map<std::string_view, uint32_t> numbers_;
  };

  // `fields` are those beside the status. Only the last frames have an `ending`.
  void Write(std::string fields, HostTime alive_at, bool is_last = false,
             std::optional<format::Ending> ending = std::nullopt) {
    pbf_builder<FrameTag> frame(fields);
    if (is_last || sequence_ < 2 || sequence_ % 16 == 0) {
      frame.add_message(FrameTag::kProcess, process_);
      for (const std::string& notice : notices_) frame.add_bytes(FrameTag::kNotices, notice);
      for (const std::string& remark : remarks_) frame.add_bytes(FrameTag::kRemarks, remark);
    }
    for (const auto& [reason, count] : losses_) {
      pbf_builder<format::LossTag> loss(frame, FrameTag::kLosses);
      loss.add_uint32(format::LossTag::kReason, Raw(reason));
      loss.add_uint64(format::LossTag::kCount, count);
    }
    frame.add_uint64(FrameTag::kAliveAt, Raw(alive_at));
    frame.add_sint64(FrameTag::kWallOffset, wall_offset_);
    if (ending) {
      pbf_builder<format::EndTag> end(frame, FrameTag::kEnd);
      end.add_uint32(format::EndTag::kReason, Raw(*ending));
      end.add_uint64(format::EndTag::kTime, Raw(alive_at));
    }
    Invariant(fields.size() <= format::kMaxFrameBytes, "a frame is small enough to be read");
    output_ << framer_.Wrap(fields, sequence_++);
  }

  Output& output_;
  std::string process_;
  int64_t wall_offset_;
  std::vector<std::string> notices_, remarks_;
  std::map<format::Loss, uint64_t> losses_;

  WriterTables tables_;
  Numbering labels_{tables_.labels}, modules_{tables_.modules};
  std::map<WriterTables::Node, StackId> stacks_;
  std::map<std::tuple<Name, Name, uint32_t>, uint64_t> addresses_;  // Made up for named frames.
  ResolvedAddresses symbols_;

  std::unique_ptr<FrameEncoder> frame_ = std::make_unique<FrameEncoder>(tables_);
  format::Framer framer_;
  uint32_t sequence_ = 0;
};

TraceWriter::TraceWriter(Output& output, const Process& process)
    : encoder_(std::make_unique<Encoder>(output, process)) {}

TraceWriter::~TraceWriter() = default;

TraceWriter::LabelId TraceWriter::AddLabel(const Label& label) {
  if (label.name.View().size() > kMaxNameBytes) AddLoss(format::Loss::kNamesTruncated, 1);
  return LabelId{encoder_->labels_.Of(Encode(label))};
}

StackId TraceWriter::AddFrame(StackId caller, const Module* module, uint64_t address) {
  std::vector<WriterTables::Node>& nodes = encoder_->tables_.nodes;
  const WriterTables::Node node{
      caller, module == nullptr ? 0 : encoder_->modules_.Of(Encode(*module)), address};
  const auto [found, is_new] =
      encoder_->stacks_.try_emplace(node, static_cast<StackId>(nodes.size()));
  if (is_new) nodes.push_back(node);
  return found->second;
}

StackId TraceWriter::AddFrame(StackId caller, const Module& module, const SourceFrame& frame) {
  auto& addresses = encoder_->addresses_;
  const uint64_t address =
      addresses.try_emplace({frame.function, frame.file, frame.line}, addresses.size() + 1)
          .first->second;
  encoder_->symbols_[module][address] = {frame};
  return AddFrame(caller, &module, address);
}

void TraceWriter::Add(Track track, format::Kind kind, LabelId label, HostTime time,
                      std::span<const FieldValue> values) {
  encoder_->frame_->Add(track, kind, label, time, values);
  if (encoder_->frame_->MostBytes() >= kFullFrameBytes) EndFrame(time);
}

void TraceWriter::AddNotice(const std::string& text) {
  encoder_->notices_.push_back(text.substr(0, kMaxNameBytes));
}

void TraceWriter::AddRemark(const std::string& text) {
  encoder_->remarks_.push_back(text.substr(0, kMaxNameBytes));
}

void TraceWriter::AddLoss(format::Loss reason, uint64_t count) {
  encoder_->losses_[reason] += count;
}

void TraceWriter::EndFrame(HostTime alive_at) {
  encoder_->Write(encoder_->frame_->Finish(), alive_at);
  encoder_->frame_ = std::make_unique<FrameEncoder>(encoder_->tables_);
}

// The names follow the events in frames of their own, as after `gpuprof pack`.
void TraceWriter::Finish(std::optional<format::Ending> ending, HostTime time) {
  encoder_->Write(encoder_->frame_->Finish(), time, /*is_last=*/true, ending);
  for (std::string& symbols : EncodePackedSymbols(encoder_->symbols_)) {
    encoder_->Write(std::move(symbols), time, /*is_last=*/true, ending);
  }
  encoder_->output_.Finish();
}

}  // namespace gpuprof
