// Where in the code a thread's time on its way to a call is charged.
#pragma once

#include <unordered_map>

#include "viewer-export/derive/sites.h"
#include "viewer-export/derive/thread_activity.h"

namespace gpuprof {

struct ActivityPlace {
  enum class Kind : uint8_t {
    kSeen,
    kBefore,           // Nothing shows where the thread was, so this is the call that followed.
    kBetweenCaptures,  // The time was not recorded.
  };

  Name name;  // Of the innermost range, or else of the call that the thread was in.
  Name site, stack;
  Kind kind = Kind::kSeen;
  bool has_stack = true;  // Or else `site` says only that there is none.
  Name function{};        // The site without its line.
  Name next_line{};       // For kBefore: the site of that call, if it has a line.

  static ActivityPlace Of(Name name, const Place& place) {
    return {name,        place.site.text,      place.stack,
            Kind::kSeen, place.site.has_stack, place.site.without_line};
  }
  static ActivityPlace BetweenCaptures() {
    return {.site = Name("[between captures]"), .kind = Kind::kBetweenCaptures};
  }

  auto operator<=>(const ActivityPlace&) const = default;
  struct Hash {
    size_t operator()(const ActivityPlace& place) const {
      return (place.name.Id() * 1'000'003 + place.site.Id()) * 1'000'003 + place.stack.Id();
    }
  };
};

class ActivityPlaces {
 public:
  ActivityPlaces(Facts& facts, size_t stack_depth) : sites_(facts.Get<Sites>(stack_depth)) {}

  // `next` and `next_stack` are those of the call that the activity leads up to.
  ActivityPlace Of(const Activity& activity, const Label* next, StackId next_stack) {
    const bool has_call_only = activity.range.Empty() && activity.call != nullptr;
    const Name name = has_call_only ? activity.call->name : activity.range;
    const bool is_seen = activity.stack != StackId::kNone;
    const Place& place = !is_seen              ? sites_.Of(next, next_stack)
                         : activity.is_sampled ? sites_.Of(nullptr, activity.stack)
                                               : sites_.Of(activity.call, activity.stack);
    if (is_seen || next_stack == StackId::kNone) return ActivityPlace::Of(name, place);
    return {name,
            Before(place.site.text),
            Before(place.stack),
            ActivityPlace::Kind::kBefore,
            true,
            Name(),
            place.site.line != 0 ? place.site.text : Name()};
  }

 private:
  Name Before(Name place) {
    if (place.Empty()) return place;
    Name& name = before_[place];
    if (name.Empty()) name = Name(std::string(place.View()) + " [before]");
    return name;
  }

  Sites& sites_;
  std::unordered_map<Name, Name> before_;
};

}  // namespace gpuprof
