// Answers "what was this thread doing then?" for one trace, in bounded memory.
#pragma once

#include <cstdint>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "viewer-export/join/observer.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

// What a thread did throughout a stretch of time.
struct Activity {
  int64_t start, end;
  Name range;         // The innermost range or operator, if any.
  const Label* call;  // The innermost call or wait, if any.
  StackId stack;      // 0 if nothing shows where the thread was.
  bool is_sampled;    // The stack is a sample's rather than the call's.
};

// Keeps what a trace's threads did, and then plays it back along each thread.
class HostActivity {
 public:
  void Add(const Range& range);
  void Add(const Call& call_or_wait);
  void Add(const Polls& polls);
  void Add(const Sample& sample);

  // Hands out `questions` as Activities. A Question has `tid`, `start` and `end`, and sorts by the
  // first two. Its answers come in order and cover it exactly. Both are empty afterwards.
  template <typename Question, typename Answer>
  void Explain(Sorter<Question>& questions, Answer answer);

 private:
  // In rising order of what they say about a thread's place.
  enum class Layer : uint8_t { kRange, kPolling, kSample, kBlocked, kWait, kCall };
  struct Span {
    int64_t start, end;  // A sample is taken at `start`, and stands for `end - start`.
    uint64_t order;
    const Label* label;
    uint32_t tid;
    StackId stack;
    Layer layer;

    bool operator<(const Span& other) const {
      return std::tie(tid, start, order) < std::tie(other.tid, other.start, other.order);
    }
  };

  // The spans of one layer that have begun. They need not nest.
  class OpenSpans {
   public:
    void Add(const Span& span);
    // The latest to begin of those that last beyond `time`, which must never go back.
    const Span* At(int64_t time);

   private:
    std::vector<Span> spans_;
    size_t tidy_at_ = 64;
  };

  struct ThreadState {
    uint32_t tid = 0;
    OpenSpans layers[6];
    // For each range, the latest sample taken during a question.
    std::unordered_map<Name, Span> latest_samples;

    OpenSpans& Of(Layer layer) { return layers[static_cast<size_t>(layer)]; }
  };

  // The activity from `start` until it changes, or at most until `limit`. Times on one thread, and
  // threads, must be asked for in rising order.
  Activity Next(uint32_t tid, int64_t start, int64_t limit);
  void OpenThrough(uint32_t tid, int64_t time);
  void UseSamples(Activity& activity, const Span* next);

  Sorter<Span> spans_;
  ThreadState thread_;
};

template <typename Question, typename Answer>
void HostActivity::Explain(Sorter<Question>& questions, Answer answer) {
  spans_.Sort();
  questions.Sort();
  std::vector<Question> open;  // All of one thread.
  for (int64_t now = 0; !open.empty() || questions.Front() != nullptr;) {
    const uint32_t tid = open.empty() ? questions.Front()->tid : open[0].tid;
    if (open.empty()) now = questions.Front()->start;
    int64_t limit = INT64_MAX;
    for (; questions.Front() != nullptr && questions.Front()->tid == tid; questions.Pop()) {
      if (questions.Front()->start > now) {
        limit = questions.Front()->start;
        break;
      }
      open.push_back(*questions.Front());
    }
    for (const Question& question : open) limit = std::min(limit, question.end);
    const Activity activity = Next(tid, now, limit);
    for (const Question& question : open) answer(question, activity);
    now = activity.end;
    std::erase_if(open, [&](const Question& question) { return question.end <= now; });
  }
  questions = Sorter<Question>();
  *this = {};
}

}  // namespace gpuprof
