// Which handlers must have had their End before another has its own. The rest may have it at once.
//
// A handler *uses* the facts that it asked for, and all that those use. It ends after them. Two
// that use the same fact end in the order in which they were added, unless that fact is *shared*.
#pragma once

#include <cstddef>
#include <set>
#include <vector>

namespace gpuprof {

class EndOrder {
 public:
  // A handler's constructor begins. Those of the facts that it asks for nest in it.
  void Open() { open_.emplace_back(); }
  // The innermost open handler, if any, uses that one. Handlers are numbered as they close.
  void Use(size_t handler);
  void UseAll();
  // Returns the earlier handlers that must end first.
  std::vector<size_t> Close(bool is_shared);

 private:
  struct Handler {
    std::set<size_t> uses;
    bool is_shared;
  };

  std::vector<Handler> handlers_;
  std::vector<std::set<size_t>> open_;
};

}  // namespace gpuprof
