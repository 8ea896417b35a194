// The processes that read a run together.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {

// What members have found of some numbered things, each of which only one of them looks at.
template <typename Value>
struct ByIndex {
  std::map<size_t, Value> values;

  void Merge(ByIndex& other) { values.merge(other.values); }
};

// By itself it is a team of one. Every member must make the same calls in the same order, from its
// main thread. They throw once another member has failed.
class Team {
 public:
  using Send = std::function<void(size_t to, std::string_view block)>;

  static Team& Alone();
  virtual ~Team() = default;

  size_t Size() const { return size_; }
  size_t Index() const { return index_; }
  bool Leads() const { return index_ == 0; }

  // Blocks from one sender come in order. `receive` may be called during a Send, so that little is
  // held at a time.
  void Exchange(const std::function<void(const Send&)>& produce,
                const std::function<void(std::string_view block)>& receive);

  // Brings all members' values to the leader, along a tree. `write` writes the member's own, and
  // `merge` reads another's and adds it.
  void Reduce(const Archive::Serialiser& write, const Archive::Serialiser& merge);
  template <typename Value>
  void Reduce(Value& value) {
    Reduce([&](Archive& archive) { archive(value); },
           [&](Archive& archive) {
             Value theirs;
             archive(theirs);
             value.Merge(theirs);
           });
  }

  // Gives every member the leader's value.
  template <typename Value>
  void Broadcast(Value& value) {
    BroadcastWith([&](Archive& archive) { archive(value); });
  }

  // Gives every member the Merge of all their values.
  template <typename Value>
  void Pool(Value& value) {
    Reduce(value);
    Broadcast(value);
  }

  // Gives every member `work(i)` for each i below `count`. The members and their threads share the
  // work out.
  template <typename Work>
  auto Map(size_t count, Work work) {
    using Result = decltype(work(count));
    ByIndex<Result> results;
    std::mutex mutex;
    ParallelFor(count, [&](size_t i) {
      if (i % size_ != index_) return;
      Result result = work(i);
      const std::lock_guard lock(mutex);
      results.values.emplace(i, std::move(result));
    });
    Pool(results);
    std::vector<Result> in_order;
    in_order.reserve(count);
    for (auto& [index, result] : results.values) in_order.push_back(std::move(result));
    return in_order;
  }

 protected:
  Team(size_t size, size_t index) : size_(size), index_(index) {}

  // Sends `messages[i]` to member i, and replaces it with what that member sent. Returns whether
  // any member `has_more`.
  virtual bool Swap(std::vector<std::string>& /*messages*/, bool has_more) { return has_more; }

 private:
  void BroadcastWith(const Archive::Serialiser& serialise);
  // Each member writes to one other at most, and reads only if one wrote to it.
  void Pass(std::optional<size_t> to, const Archive::Serialiser& write, bool receives,
            const Archive::Serialiser& read);

  size_t size_, index_;
};

}  // namespace gpuprof
