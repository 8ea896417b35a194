#include "viewer-export/join/allocation_join.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// CUDA's addresses are unique in a process. Each device of PyTorch has a space below these.
constexpr uint64_t kCudaAddresses = UINT64_MAX - 1, kPhysicalMemory = UINT64_MAX;

MemoryLocation LocationOf(Kind kind, const Label& label) {
  using enum MemoryLocation::Kind;
  if (kind == Kind::kTensorAllocate) return {kTensors, label.device_type, label.device};
  switch (label.target_memory) {
    case format::Memory::kDevice:
    case format::Memory::kArray:
      return {.kind = kGpu, .device = label.device};
    case format::Memory::kPinned:
      return {kPinned};
    case format::Memory::kManaged:
      return {kManaged};
    default:
      return {kUnknown};
  }
}

}  // namespace

void AllocationJoin::BeginCall(const Event& begin) {
  calls_[begin.tid] = {begin.label, begin.time, begin.Stack()};
}

void AllocationJoin::Add(const Event& event) {
  Change change{.space = kCudaAddresses,
                .key = event.Get(Field::kAddress),
                .when = {event.time, 2 * ++count_},  // Odd orders are for implied frees.
                .label = event.label,
                .address = event.Get(Field::kAddress),
                .handle = event.Get(Field::kId),
                .bytes = event.Get(Field::kBytes),
                .tid = event.tid,
                .stack = event.Stack(),
                .kind = event.kind};
  if (event.kind == Kind::kTensorAllocate || event.kind == Kind::kTensorFree) {
    change.space = uint64_t{event.label->device_type} << 32 | Raw(event.label->device);
    return changes_.Add(change);
  }
  if (event.kind == Kind::kContextEnd) {
    context_ends_.emplace(event.label->context, change.when);
    return;
  }
  if (const auto call = calls_.find(event.tid); call != calls_.end()) {
    change.call = call->second.label;
    change.stack = call->second.stack;
    // Another thread can get the address before the call that frees it returns.
    if (event.kind == Kind::kCudaFree || event.kind == Kind::kCudaUnmap) {
      change.when.time = call->second.time;
    }
  }
  if (change.handle != 0 || event.kind == Kind::kCudaRetain || event.kind == Kind::kCudaUnmap) {
    change.space = kPhysicalMemory;
    change.key = 0;
  }
  unmatched_.unknown_sizes +=
      change.Allocates() && !event.Has(Field::kBytes) && event.time < window_.to;
  changes_.Add(change);
}

AllocationJoin::Unmatched AllocationJoin::Finish(RunTime last_time) {
  last_time_ = last_time;
  for (changes_.Sort(); const Change* next = changes_.Front();) {
    if (next->space == kPhysicalMemory) {
      MatchPhysicalMemory();
    } else {
      MatchAddress();
    }
  }
  return unmatched_;
}

void AllocationJoin::MatchAddress() {
  const uint64_t space = changes_.Front()->space, key = changes_.Front()->key;
  std::optional<Change> held;
  for (const Change* change = changes_.Front();
       change != nullptr && change->space == space && change->key == key;
       changes_.Pop(), change = changes_.Front()) {
    const bool in_window = window_.Contains(change->when.time);
    if (!held) {
      unmatched_.unknown_frees += in_window && !change->Allocates();
    } else if (const auto reset = EndOfContext(*held); reset && *reset < change->when) {
      Deliver(*held, reset);
    } else if (change->Allocates() && captures_.EndAround(held->when.time) < change->when.time) {
      Deliver(*held, std::nullopt);
    } else {
      unmatched_.missing_frees += in_window && change->Allocates();
      // Just before the next block starts, so that the two are never live together.
      Deliver(*held, Moment{change->when.time, change->when.order - change->Allocates()});
    }
    held = change->Allocates() ? std::optional(*change) : std::nullopt;
  }
  if (held) Deliver(*held, EndOfContext(*held));
}

// A block from cuMemCreate lasts while a handle or a mapping refers to it. Blocks take megabytes
// each, so few are live at once.
void AllocationJoin::MatchPhysicalMemory() {
  struct Block {
    Change allocation;
    uint64_t references;
  };
  std::map<uint64_t, Block> blocks;  // By the order of their allocation, as are the values below.
  std::map<uint64_t, uint64_t> by_handle, by_address;
  const auto release = [&](uint64_t order, Moment when) {
    const auto block = blocks.find(order);
    if (block == blocks.end() || --block->second.references != 0) return;
    const Change& allocation = block->second.allocation;
    Deliver(allocation, when);
    const auto named = by_handle.find(allocation.handle);
    if (named != by_handle.end() && named->second == order) by_handle.erase(named);
    blocks.erase(block);
  };

  for (; const Change* change = changes_.Front(); changes_.Pop()) {
    const auto named = by_handle.find(change->handle);
    if (change->Allocates()) {
      by_handle[change->handle] = change->when.order;
      blocks[change->when.order] = {*change, 1};
    } else if (change->kind == Kind::kCudaUnmap) {
      auto mapping = by_address.lower_bound(change->address);
      while (mapping != by_address.end() && mapping->first - change->address < change->bytes) {
        release(mapping->second, change->when);
        mapping = by_address.erase(mapping);
      }
    } else if (named == by_handle.end()) {
      unmatched_.unknown_frees +=
          change->kind == Kind::kCudaFree && window_.Contains(change->when.time);
    } else if (change->kind == Kind::kCudaRetain) {
      ++blocks.at(named->second).references;
      if (change->address != 0) by_address[change->address] = named->second;
    } else {
      release(named->second, change->when);
    }
  }
  for (const auto& [order, block] : blocks) Deliver(block.allocation, std::nullopt);
}

std::optional<Allocation::Moment> AllocationJoin::EndOfContext(const Change& allocation) const {
  const uint32_t context = allocation.label->context;
  const auto end = context_ends_.lower_bound({context, allocation.when});
  if (context == 0 || end == context_ends_.end() || end->first != context) return std::nullopt;
  return end->second;
}

void AllocationJoin::Deliver(const Change& allocation, std::optional<Moment> freed) {
  // It may have been freed unseen at any time after its capture, unless no other came.
  const RunTime capture_end = captures_.EndAround(allocation.when.time);
  if (!freed && !captures_.From(capture_end + 1).empty()) freed = Moment{capture_end, UINT64_MAX};
  const Moment end = freed.value_or(Moment{last_time_, UINT64_MAX});
  if (end.time < window_.from || allocation.when.time >= window_.to) return;
  const bool predates = allocation.when.time < window_.from, outlasts = end.time >= window_.to;
  observer_.OnAllocation({.location = LocationOf(allocation.kind, *allocation.label),
                          .tid = allocation.tid,
                          .bytes = allocation.bytes,
                          .start = predates ? Moment{window_.from, 0} : allocation.when,
                          .end = outlasts ? Moment{window_.to, UINT64_MAX} : end,
                          .call = allocation.call,
                          .stack = allocation.stack,
                          .predates_window = predates,
                          .open = outlasts || !freed});
}

}  // namespace gpuprof
