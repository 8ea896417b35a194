#pragma once

#include <fmt/core.h>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/derive/thread_activity.h"

namespace gpuprof {

// Ends the site of time that nothing explains, which is that of the call that followed it.
inline constexpr std::string_view kBeforeMark = " [before]";

// Also decides the row of what a thread was doing on its way to a call.
class ActivityGrouping : public Grouping {
 public:
  using Grouping::Grouping;

  // The own key is `first`, and then the name of the activity's range, or else of its call.
  RowKey KeyOfActivity(Name first, const Activity& activity, const Call& next,
                       const Operation* operation = nullptr) {
    const bool has_call_only = activity.range.Empty() && activity.call != nullptr;
    const OwnKey own{first, has_call_only ? activity.call->name : activity.range};
    const Call inside{.label = activity.call, .stack = activity.stack};
    Subject subject{.tid = next.tid, .operation = operation};
    if (activity.is_sampled) {
      subject.sampled_stack = activity.stack;
    } else {
      subject.call = activity.stack != 0 ? &inside : &next;
    }
    RowKey key = KeyOf(own, subject);
    if (operation != nullptr) key.launch_site = LaunchSiteOf(&next);
    if (activity.stack == 0 && next.stack != 0) {
      key.site = Before(key.site);
      key.stack = Before(key.stack);
    }
    return key;
  }

 private:
  Name Before(Name place) {
    if (place.Empty()) return place;
    Name& name = before_[place];
    if (name.Empty()) name = Name(fmt::format("{}{}", place.View(), kBeforeMark));
    return name;
  }

  std::unordered_map<Name, Name> before_;
};

}  // namespace gpuprof
