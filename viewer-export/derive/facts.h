// Each fact is derived once, for all who ask for it.
//
// A report, an exporter or another fact calls Facts::Get in its constructor, and keeps the
// reference. Facts receive events in the order in which their constructors finished, so each has
// had an event, its End or its EndRank before those that build on it. They can then read its typed
// result. Idle cores share the Ends, in the order that end_order.h gives.
#pragma once

#include <any>
#include <functional>
#include <memory>
#include <tuple>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/base/invariant.h"
#include "viewer-export/derive/end_order.h"
#include "viewer-export/job/job.h"
#include "viewer-export/join/fan_out.h"

namespace gpuprof {

// An Observer that also knows where a rank ends.
class Consumer : public Observer {
 public:
  // After the End of a rank's last trace, for what its processes share, such as a GPU.
  virtual void EndRank() {}
};

// Reduces traces to a value that can be merged, so that they can be read anywhere and in any order
// with the same result. Its constructor takes the Facts, and then its parameters.
class Fact : public Consumer {
 public:
  // A fact sets this if, after its End, several threads may use it at once.
  static constexpr bool kIsShared = false;

  // Takes what `other` has, which is of the same type and parameters. Either both are of one rank
  // and have not had EndRank, or both have had it for every rank that they saw.
  virtual void Merge(Fact& other) = 0;
  // Gives `archive` the members that Merge takes after EndRank, to send them to another process.
  // A fact that is read into is new, and one that was written is not used again.
  virtual void Serialise(Archive& archive) = 0;
  // All have had End, or EndRank. What holds only for that trace or rank can go.
  virtual void ForgetTrace() {}
  virtual void ForgetRank() {}
};

// A fact about the trace that is being read, of which nothing is left afterwards.
class TraceFact : public Fact {
 public:
  void Merge(Fact& /*other*/) final {}
  void Serialise(Archive& /*archive*/) final {}
};

// The facts of some traces of a job. One thread at a time.
class Facts {
 public:
  explicit Facts(const Job& job) : job_(job) {}
  Facts(const Facts&) = delete;

  // The one fact of this type with these parameters.
  template <typename Wanted, typename... Parameters>
  Wanted& Get(const Parameters&... parameters) {
    using Key = std::tuple<std::type_identity<Wanted>*, Parameters...>;
    const Key key{nullptr, parameters...};
    for (const Entry& entry : entries_) {
      const Key* its_key = std::any_cast<Key>(&entry.key);
      if (its_key == nullptr || *its_key != key) continue;
      end_order_.Use(entry.handler);
      return static_cast<Wanted&>(*entry.fact);
    }
    end_order_.Open();
    auto fact = std::make_unique<Wanted>(*this, parameters...);
    Wanted& added = *fact;
    entries_.push_back({key, std::move(fact), handlers_.Size()});
    Add(added, Wanted::kIsShared);
    return added;
  }

  // For what reads facts without being one. It must have asked for them, and outlive the reading.
  template <typename Handler>
  void Attach(Handler& handler) {
    end_order_.Open();
    end_order_.UseAll();
    Add(handler, /*is_shared=*/false);
  }

  // The job, for a constructor that relies on these of its passes.
  const Job& Need(Passes passes);

  // Reads whole ranks, one trace after another.
  void ReadInOrder(Traces traces, Notes& notes);

  // Otherwise, read all the traces of a rank, or merge the Facts that did, and then call EndRank.
  void Read(const Trace& trace, Notes& notes);
  void EndRank();
  // The same facts must have been asked of `other`.
  void Merge(Facts& other);
  void Serialise(Archive& archive);

  // Asks for some facts, the same each time.
  using Ask = std::function<void(Facts&)>;
  static Passes PassesFor(const Ask& ask);

 private:
  struct Entry {
    std::any key;
    std::unique_ptr<Fact> fact;
    size_t handler;  // Its number among all that are attached.
  };

  template <typename Handler>
  void Add(Handler& handler, bool is_shared) {
    Invariant(!has_read_, "every fact is asked for before the first trace is read");
    handlers_.Add(handler, end_order_.Close(is_shared));
    if constexpr (std::derived_from<Handler, Consumer>) consumers_.push_back(&handler);
  }

  const Job& job_;
  Passes needed_;
  std::vector<Entry> entries_;
  std::vector<Consumer*> consumers_;
  FanOut handlers_;
  EndOrder end_order_;
  bool has_read_ = false;
  std::optional<Rank> open_rank_;  // It has been read, and has not had EndRank.
};

// Reads the job's traces, in parallel and across the team. Only the leader gets them all: the
// result of any other member is null, and its `notes` stay as they are.
std::unique_ptr<Facts> DeriveFacts(const Job& job, const Facts::Ask& ask, Notes& notes,
                                   Team& team = Team::Alone());

}  // namespace gpuprof
