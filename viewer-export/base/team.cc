#include "viewer-export/base/team.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "viewer-export/base/spill_buffer.h"

namespace gpuprof {
namespace {

constexpr size_t kRoundBytes = 1 << 20;

}  // namespace

Team& Team::Alone() {
  static Team alone(1, 0);
  return alone;
}

void Team::Exchange(const std::function<void(const Send&)>& produce,
                    const std::function<void(std::string_view)>& receive) {
  std::vector<std::string> messages(size_);  // Each block follows its size.
  size_t held = 0;
  const auto round = [&](bool has_more) {
    std::vector<std::string> swapped = std::exchange(messages, std::vector<std::string>(size_));
    held = 0;
    const bool goes_on = Swap(swapped, has_more);
    for (std::string_view rest : swapped) {
      for (size_t size = 0; !rest.empty(); rest.remove_prefix(sizeof size + size)) {
        std::memcpy(&size, rest.data(), sizeof size);
        receive(rest.substr(sizeof size, size));
      }
    }
    return goes_on;
  };
  produce([&](size_t to, std::string_view block) {
    const size_t size = block.size();
    messages.at(to).append(reinterpret_cast<const char*>(&size), sizeof size).append(block);
    held += size;
    if (held >= kRoundBytes) round(true);
  });
  while (round(false)) {
  }
}

void Team::Pass(std::optional<size_t> to, const Archive::Serialiser& write, bool receives,
                const Archive::Serialiser& read) {
  SpillBuffer received;
  std::vector<std::pair<uint64_t, size_t>> blocks;
  Exchange(
      [&](const Send& send) {
        if (to) Archive::Write(write, [&](std::string_view block) { send(*to, block); });
      },
      [&](std::string_view block) {
        blocks.emplace_back(received.Append(block.data(), block.size()), block.size());
      });
  if (!receives) return;
  Archive::Read(read, [&, next = blocks.begin()]() mutable {
    if (next == blocks.end()) return std::string();
    const auto [place, size] = *next++;
    std::string block(size, '\0');
    received.Read(place, block.data(), size);
    return block;
  });
}

void Team::Reduce(const Archive::Serialiser& write, const Archive::Serialiser& merge) {
  for (size_t step = 1; step < size_; step *= 2) {
    const size_t place = index_ % (2 * step);
    Pass(place == step ? std::optional(index_ - step) : std::nullopt, write,
         place == 0 && index_ + step < size_, merge);
  }
}

void Team::BroadcastWith(const Archive::Serialiser& serialise) {
  for (size_t step = std::bit_ceil(size_) / 2; step != 0; step /= 2) {
    const size_t place = index_ % (2 * step);
    const bool sends = place == 0 && index_ + step < size_;
    Pass(sends ? std::optional(index_ + step) : std::nullopt, serialise, place == step, serialise);
  }
}

}  // namespace gpuprof
