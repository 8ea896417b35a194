#include "inject/waits/pipes.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>

#include "collector/base/mix.h"
#include "collector/base/system.h"
#include "collector/format/schema.h"
#include "inject/session/gate.h"

namespace gpuprof {
namespace {

struct Address {
  bool Read(long call, int descriptor) { return Syscall(call, descriptor, &local, &size) == 0; }
  bool HasPath() const { return size > offsetof(sockaddr_un, sun_path); }

  union {
    sockaddr_un local{};
    sockaddr_in v4;
    sockaddr_in6 v6;
  };
  socklen_t size = sizeof local;
};

uint64_t InodeOf(int descriptor) {
  struct stat status;
  return Syscall(SYS_fstat, descriptor, &status) == 0 ? status.st_ino : 0;
}

// For the direction from one end to the other.
uint64_t Connection(uint64_t from, uint64_t to) {
  return format::kConnection | (MixWords(0, from, to) & (format::kRoomInPipe - 1));
}

Pipes Between(uint64_t own, uint64_t peer, uint64_t inode) {
  return {Connection(peer, own), Connection(own, peer), inode};
}

// The server's end is known by its path, and the client's by its process.
Pipes OfUnixSocket(int descriptor, const Address& own, const Address& peer) {
  const uint64_t inode = InodeOf(descriptor), pair = inode | format::kSocketOfPair;
  if (!own.HasPath() && !peer.HasPath()) return {pair, pair, inode};
  uint64_t path = 0;
  for (const char byte : (peer.HasPath() ? peer : own).local.sun_path)
    path = MixWords(path, byte, 0);
  if (peer.HasPath()) return Between(gate.pid, path, inode);
  ucred client{};
  socklen_t size = sizeof client;
  Syscall(SYS_getsockopt, descriptor, SOL_SOCKET, SO_PEERCRED, &client, &size);
  return Between(path, client.pid, inode);
}

bool AreOnOneHost(const sockaddr_in& own, const sockaddr_in& peer) {
  return own.sin_addr.s_addr == peer.sin_addr.s_addr ||
         ntohl(peer.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool AreOnOneHost(const sockaddr_in6& own, const sockaddr_in6& peer) {
  constexpr size_t kStartOfV4 = 12;
  const in6_addr& address = peer.sin6_addr;
  return IN6_ARE_ADDR_EQUAL(&own.sin6_addr, &address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[kStartOfV4] == IN_LOOPBACKNET);
}

}  // namespace

// On a network file, fstat could wait for the server, so it comes last.
Pipes Pipes::Of(int descriptor) {
  if (Syscall(SYS_fcntl, descriptor, F_GETPIPE_SZ) >= 0) {
    const uint64_t inode = InodeOf(descriptor);
    return {inode, inode, inode};
  }
  Address own, peer;
  if (!peer.Read(SYS_getpeername, descriptor) || !own.Read(SYS_getsockname, descriptor)) return {};
  const sa_family_t family = own.local.sun_family;
  if (family == AF_UNIX) return OfUnixSocket(descriptor, own, peer);
  if (family == AF_INET && AreOnOneHost(own.v4, peer.v4))
    return Between(own.v4.sin_port, peer.v4.sin_port, InodeOf(descriptor));
  if (family == AF_INET6 && AreOnOneHost(own.v6, peer.v6))
    return Between(own.v6.sin6_port, peer.v6.sin6_port, InodeOf(descriptor));
  return {};
}

Pipes Pipes::OfCounter(int descriptor) {
  const uint64_t own = static_cast<uint64_t>(gate.pid) << 32 | descriptor;
  return Between(own, own, 0);
}

bool Pipes::AreStillOf(int descriptor) const { return inode != 0 && InodeOf(descriptor) == inode; }

}  // namespace gpuprof
