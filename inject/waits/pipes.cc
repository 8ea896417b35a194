#include "inject/waits/pipes.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>

#include "collector/base/mix.h"
#include "collector/base/system.h"
#include "collector/format/schema.h"
#include "inject/session/gate.h"

namespace gpuprof {
namespace {

struct Address {
  long Read(long call, int descriptor) { return Syscall(call, descriptor, &local, &size); }
  bool HasPath() const { return size > offsetof(sockaddr_un, sun_path); }

  union {
    sockaddr_un local{};
    sockaddr_in v4;
    sockaddr_in6 v6;
  };
  socklen_t size = sizeof local;
};

Pipes OfInode(int descriptor, uint64_t kind) {
  struct stat status;
  if (Syscall(SYS_fstat, descriptor, &status) != 0) return {};
  return {status.st_ino | kind, status.st_ino | kind};
}

// For the direction from one end to the other.
uint64_t Connection(uint64_t from, uint64_t to) {
  return format::kConnection | (MixWords(0, from, to) & (format::kRoomInPipe - 1));
}

Pipes Between(uint64_t own, uint64_t peer) {
  return {Connection(peer, own), Connection(own, peer)};
}

// The server's end is known by its path, and the client's by its process.
Pipes OfUnixSocket(int descriptor, const Address& own, const Address& peer) {
  if (!own.HasPath() && !peer.HasPath()) return OfInode(descriptor, format::kSocketOfPair);
  uint64_t path = 0;
  for (const char byte : (peer.HasPath() ? peer : own).local.sun_path)
    path = MixWords(path, byte, 0);
  if (peer.HasPath()) return Between(gate.pid, path);
  ucred client{};
  socklen_t size = sizeof client;
  Syscall(SYS_getsockopt, descriptor, SOL_SOCKET, SO_PEERCRED, &client, &size);
  return Between(path, client.pid);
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
Pipes Pipes::Of(int descriptor, size_t bytes) {
  if (Syscall(SYS_fcntl, descriptor, F_GETPIPE_SZ) >= 0) return OfInode(descriptor, 0);
  Address own, peer;
  const long error = peer.Read(SYS_getpeername, descriptor);
  if (error == -ENOTSOCK && bytes == sizeof(uint64_t)) {
    const uint64_t counter = static_cast<uint64_t>(gate.pid) << 32 | descriptor;
    return Between(counter, counter);
  }
  if (error != 0 || own.Read(SYS_getsockname, descriptor) != 0) return {};
  const sa_family_t family = own.local.sun_family;
  if (family == AF_UNIX) return OfUnixSocket(descriptor, own, peer);
  if (family == AF_INET && AreOnOneHost(own.v4, peer.v4))
    return Between(own.v4.sin_port, peer.v4.sin_port);
  if (family == AF_INET6 && AreOnOneHost(own.v6, peer.v6))
    return Between(own.v6.sin6_port, peer.v6.sin6_port);
  return {};
}

}  // namespace gpuprof
