// The processes that read a run together.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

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
  void Reduce(const Archive::Carrier& write, const Archive::Carrier& merge);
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

 protected:
  Team(size_t size, size_t index) : size_(size), index_(index) {}

  // Sends `parcels[i]` to member i, and replaces it with what that member sent. Returns whether any
  // member `has_more`.
  virtual bool Swap(std::vector<std::string>& /*parcels*/, bool has_more) { return has_more; }

 private:
  void BroadcastWith(const Archive::Carrier& carry);
  // Each member writes to one other at most, and reads only if one wrote to it.
  void Pass(std::optional<size_t> to, const Archive::Carrier& write, bool receives,
            const Archive::Carrier& read);

  size_t size_, index_;
};

// Divides traces that are in the order of a run's into `members` stretches of whole ranks, with
// about as many bytes in each. Some may be empty.
std::vector<std::span<const TraceFile>> ShareOut(std::span<const TraceFile> traces, size_t members);

inline std::span<const TraceFile> OwnShare(std::span<const TraceFile> traces, const Team& team) {
  return ShareOut(traces, team.Size())[team.Index()];
}

}  // namespace gpuprof
