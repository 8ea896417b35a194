#include "inject/mpi/requests.h"

#include <mutex>
#include <new>

#include "collector/base/process_tables.h"

namespace gpuprof::mpi {
namespace {

constexpr size_t kMostRequests = 1 << 16;

}  // namespace

void Request::CountOwnStarts() {
  const auto detach = [](Transfer& one) {
    const bool is_numbered = one.number != 0;
    one.communicator = is_numbered ? IdOfOperation(one) : 0;
    one.number = 0;
  };
  counts_starts = true;
  detach(transfer);
  for (Transfer& part : parts.Items()) detach(part);
}

void Request::Restart() {
  is_active = true;
  is_cancelled = false;
  ready = 0;
  if (!counts_starts) {
    if (transfer.type != TransferType::kNone) AddressMessage(transfer, Numbering::kTake);
    return;
  }
  const auto count = [is_lost = HasLostAllCounts()](Transfer& one) {
    one.number = one.communicator != 0 && !is_lost ? one.number + 1 : 0;
  };
  count(transfer);
  for (Transfer& part : parts.Items()) count(part);
}

void Abandon(const Request& request) {
  // Any other request was counted when it began, and its transfer goes ahead.
  if (request.is_active && (request.is_cancelled || request.transfer.HasWildcard())) {
    LoseCount(request.transfer);
  }
}

uint32_t Requests::Add(Handle handle, const Request& request) {
  std::unique_lock lock(mutex_);
  if (spare_ == nullptr && allocated_ < kMostRequests) {
    const Request unused{.slot = static_cast<uint32_t>(++allocated_)};
    if (void* memory = std::malloc(sizeof(Node))) spare_ = new (memory) Node{unused};
  }
  Node** newest = spare_ != nullptr ? newest_.Find(handle) : nullptr;
  if (spare_ != nullptr && newest == nullptr) newest = newest_.Add(handle);
  if (newest != nullptr) {
    Node* node = std::exchange(spare_, spare_->older);
    const uint32_t slot = node->request.slot;
    *node = {request, Now(), *newest};
    node->request.slot = slot;
    *newest = node;
    added_.store(node->serial + 1, std::memory_order_relaxed);
    return slot;
  }
  lock.unlock();
  StoreNotice(
      {"too many MPI requests were open at once: the ends and received bytes of some "
       "transfers are missing"});
  // The starts of a persistent request will go uncounted.
  if (request.is_persistent) LoseCount(request.transfer);
  Abandon(request);
  request.parts.Free();
  return 0;
}

std::optional<Request> Requests::Finish(Handle handle, uint64_t as_of, bool freed) {
  const std::lock_guard lock(mutex_);
  Node** const newest = newest_.Find(handle);
  if (newest == nullptr) return std::nullopt;
  Node** link = newest;
  while (*link != nullptr && (*link)->serial >= as_of) link = &(*link)->older;
  Node* node = *link;
  if (node == nullptr) return std::nullopt;
  const Request request = node->request;
  node->request.is_active = false;
  if (freed || !request.is_persistent) {
    *link = std::exchange(node->older, spare_);
    spare_ = node;
    if (*newest == nullptr) newest_.Remove(handle);
  }
  return request;
}

std::optional<Request> Requests::Find(Handle handle) {
  const std::lock_guard lock(mutex_);
  Node** newest = newest_.Find(handle);
  return newest != nullptr ? std::optional((*newest)->request) : std::nullopt;
}

void Requests::Replace(Handle handle, const Request& request) {
  const std::lock_guard lock(mutex_);
  Node** newest = newest_.Find(handle);
  if (newest != nullptr && (*newest)->request.slot == request.slot) (*newest)->request = request;
}

std::optional<Transfer> Requests::MarkReady(Handle handle, uint32_t count) {
  const std::lock_guard lock(mutex_);
  Node** newest = newest_.Find(handle);
  if (newest == nullptr || count == 0) return std::nullopt;
  Request& request = (*newest)->request;
  request.ready += count;
  return request.ready == request.partitions ? std::optional(request.transfer) : std::nullopt;
}

}  // namespace gpuprof::mpi
