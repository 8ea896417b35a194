#include "collector/writer/recorder.h"

#include "collector/base/clock.h"
#include "collector/writer/writer.h"

namespace gpuprof {
namespace {

constexpr size_t kWordsPerKiB = 128;
// The first few threads to emit are usually those that launch kernels, with thousands of stacks.
constexpr unsigned kLargeChannels = 4;
constexpr ChannelSize kLargeChannel{1024 * kWordsPerKiB, 4096 * kWordsPerKiB};
constexpr ChannelSize kSmallChannel{256 * kWordsPerKiB, 256 * kWordsPerKiB};
constexpr ChannelSize kGpuChannel{1024 * kWordsPerKiB, 2048 * kWordsPerKiB};
constexpr ChannelSize kSampleChannel{64 * kWordsPerKiB, 256 * kWordsPerKiB};

}  // namespace

Recorder::Recorder(WriterOptions options, ProcessInfo process, Callbacks callbacks)
    : options_(std::move(options)), process_(std::move(process)), callbacks_(callbacks) {
  AddClockPair(first_pairs_);
}

Recorder::~Recorder() = default;

void Recorder::Activate() {
  keeps_trace_ = true;
  ActivateTentatively();
}

void Recorder::ActivateTentatively() {
  if (!activated_.exchange(true)) StartThread();
}

void Recorder::StartThread() {
  if (Closed()) return;
  const int error =
      thread_.Start("gprof-writer", [](void* self) { static_cast<Recorder*>(self)->Run(); }, this);
  if (error != 0) Fail({"recording stopped: cannot start a thread: ", ErrorText(error)});
}

void Recorder::Abandon(MessageParts cause) {
  if (Closed()) return;
  if (Suspend(SteadyNs() + kSecond)) return Fail(cause);
  // The writer thread is stalled, and the Writer is still its alone.
  Notice(cause);
  Close();
}

// For the writer thread, or for another while there is no writer thread.
void Recorder::Fail(MessageParts cause) {
  if (Closed()) return;
  if (writer_ != nullptr) {
    writer_->Fail(cause);
  } else {
    Notice(cause);
  }
  Close();
}

void Recorder::Close() {
  link_.closed = true;
  link_.progress.Notify();
  if (callbacks_.closed != nullptr) callbacks_.closed->Notify();
}

void Recorder::Run() {
  if (UsePrivateDescriptors()) RelayMessagesOfThisThread();
  try {
    if (writer_ == nullptr) {
      writer_ = std::make_unique<Writer>(options_, process_, first_pairs_, link_);
      spool_ = writer_->SpoolHeader();
      if (callbacks_.before_channels != nullptr) callbacks_.before_channels();
      ProvideChannels();
      writer_->TidySpools();
    }
    Serve();
    if (finishing_) writer_->FoldSpoolsOfChildren();
    writer_->ReleaseDescriptors();
    if (writer_->Closed()) Close();
  } catch (const std::bad_alloc&) {
    Fail({"recording stopped early: out of memory"});
  }
}

void Recorder::Serve() {
  const auto has_work = [&] {
    return link_.frame_wanted || background_work_wanted_ || suspended_ || finishing_ ||
           flushes_asked_ != flushes_done_ ||
           std::ranges::any_of(channel_requests_,
                               [](const ChannelRequest& request) { return request.wanted.load(); });
  };
  uint64_t frame_due = SteadyNs() + kFrameInterval;
  while (!writer_->Closed() && !suspended_) {
    link_.work.WaitUntil(std::min(frame_due, background_work_due_), has_work);
    ProvideChannels();
    const uint64_t flushes = flushes_asked_;
    const bool finishing = finishing_;
    const bool is_needless =
        finishing && trace_end_.reason == format::Ending::kExit && !keeps_trace_;
    if (is_needless || ((finishing || sealing_) && !is_wanted_)) return writer_->Discard();
    const uint64_t now = SteadyNs();
    if (link_.frame_wanted.exchange(false) || finishing || flushes != flushes_done_ ||
        now >= frame_due) {
      std::optional<TraceEnd> trace_end;
      if (sealing_) trace_end = {format::Ending::kExec, MonotonicNs()};
      if (finishing) trace_end = trace_end_;
      writer_->Drain(channels_, trace_end);
      frame_due = now + kFrameInterval;
      if (flushes_done_.exchange(flushes) != flushes) link_.progress.Notify();
    }
    if ((background_work_wanted_.exchange(false) || now >= background_work_due_) &&
        !writer_->Closed()) {
      background_work_due_ = kNever;
      callbacks_.background_work();
    }
  }
}

void Recorder::ProvideChannels() {
  stalled_ = false;
  for (size_t i = 0; i < std::size(channel_requests_); ++i) {
    ChannelRequest& request = channel_requests_[i];
    if (!request.wanted.exchange(false)) continue;
    if (request.ready == nullptr && !writer_->Closed()) {
      request.ready = NewChannelOnWriter(static_cast<ChannelUse>(i));
    }
    link_.progress.Notify();
  }
}

Channel* Recorder::NewChannel(ChannelUse use) {
  Activate();
  return AwaitChannel(use);
}

Channel* Recorder::AwaitChannel(ChannelUse use) {
  ChannelRequest& request = channel_requests_[static_cast<size_t>(use)];
  Channel* channel = nullptr;
  const auto is_answered = [&] {
    channel = request.ready.exchange(nullptr);
    if (channel != nullptr || Closed()) return true;
    if (!request.wanted.exchange(true)) link_.work.Notify();
    return false;
  };
  // A writer that is busy providing other threads' channels is not stalled, and gets longer.
  for (int round = 0; round < Channel::kMostTimeouts; ++round) {
    const Channel* newest = channels_;
    if (link_.progress.WaitFor(stalled_ ? 0 : Channel::kTimeout, is_answered)) return channel;
    if (stalled_ || channels_ == newest) break;
  }
  stalled_ = true;
  Remark(
      {"the writer is held up, by a slow output folder or for want of a CPU, so a kill would lose "
       "the last 250 ms of some threads. Set GPROF_OUTPUT to a local folder"});
  return NewMemoryChannel(use);
}

Channel* Recorder::NewChannelOnWriter(ChannelUse use) {
  Channel* channel = NewSpooledChannel(use);
  return channel != nullptr ? channel : NewMemoryChannel(use);
}

Channel* Recorder::NewSpooledChannel(ChannelUse use) {
  return Register(writer_->NewSpooledChannel(NextSize(use), use));
}

Channel* Recorder::NewMemoryChannel(ChannelUse use) {
  const ChannelSize size = NextSize(use);
  void* memory = MapMemory(size.Bytes());
  return memory == nullptr ? nullptr : Register(Channel::Create(memory, size, use, link_));
}

ChannelSize Recorder::NextSize(ChannelUse use) {
  if (use == ChannelUse::kSamples) return kSampleChannel;
  if (use == ChannelUse::kGpu) return kGpuChannel;
  return large_channels_++ < kLargeChannels ? kLargeChannel : kSmallChannel;
}

Channel* Recorder::Register(Channel* channel) {
  if (channel == nullptr) return nullptr;
  channel->next = channels_;
  while (!channels_.compare_exchange_weak(channel->next, channel)) {
  }
  return channel;
}

void Recorder::RequestBackgroundWork() {
  if (!background_work_wanted_.exchange(true)) link_.work.Notify();
}

void Recorder::Flush(uint64_t timeout) {
  if (!Active()) return;
  const uint64_t ticket = ++flushes_asked_;
  link_.work.Notify();
  link_.progress.WaitFor(timeout, [&] { return flushes_done_ >= ticket || Closed(); });
}

void Recorder::Finish(TraceEnd trace_end, uint64_t timeout) {
  if (!finish_claimed_.exchange(true)) {
    trace_end_ = trace_end;
    finishing_ = true;
    link_.work.Notify();
  }
  if (Active()) link_.progress.WaitFor(timeout, [&] { return Closed(); });
}

void Recorder::SetSealed(bool sealed, uint64_t timeout) {
  sealing_ = sealed;
  Flush(timeout);
}

void Recorder::SetExecuting(bool executing) {
  using Header = format::SpoolHeader;
  Header* spool = spool_;
  if (spool == nullptr) return;
  uint64_t expected = executing ? Header::kRecording : Header::kExecuting;
  std::atomic_ref(spool->state)
      .compare_exchange_strong(expected, executing ? Header::kExecuting : Header::kRecording);
}

bool Recorder::Suspend(uint64_t deadline) {
  suspended_ = true;
  link_.work.Notify();
  return thread_.Join(deadline);
}

void Recorder::Resume() {
  // A thread that outlasted Suspend's deadline has seen the request or soon will.
  if (!thread_.Join(SteadyNs())) {
    Notice({"recording stopped early: the output folder stalled during unshare or setns"});
    return Close();
  }
  suspended_ = false;
  if (Active()) StartThread();
}

}  // namespace gpuprof
