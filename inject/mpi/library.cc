#include "inject/mpi/library.h"

#include <dlfcn.h>

#include <algorithm>

#include "collector/base/process_tables.h"
#include "inject/detect/mpi_abi.h"
#include "inject/mpi/lookup.h"

namespace gpuprof::mpi {
namespace {

struct OpenMpiStatus {
  int source, tag, error, cancelled;
  uint64_t bytes;
};

struct MpichStatus {
  uint32_t bytes_low, bytes_high_and_cancelled;
  int source, tag, error;
};

static_assert(sizeof(StatusRoom) >= std::max(sizeof(OpenMpiStatus), sizeof(MpichStatus)));

// The program may have its own copy of a library's variable, which is then the one that counts.
Handle AddressOf(const ModuleHandle& module, const char* variable) {
  void* copy = dlsym(RTLD_DEFAULT, variable);
  return reinterpret_cast<Handle>(copy != nullptr ? copy : module.Find(variable));
}

}  // namespace

bool Library::Identify(const void* anchor) {
  const ErrnoGuard errno_guard;
  ModuleHandle module = ModuleHandle::Holding(anchor);
  Dl_info place{.dli_fname = ""};
  dladdr(anchor, &place);

  bool complete = true;
  const auto load = [&]<typename Pointer>(Pointer& function, const char* symbol) {
    function = reinterpret_cast<Pointer>(module.Find(symbol));
    complete = complete && function != nullptr;
  };
  load(initialized_, "PMPI_Initialized");
  load(finalized_, "PMPI_Finalized");
  load(type_size_, "PMPI_Type_size_x");
  load(rank_, "PMPI_Comm_rank");
  load(size_, "PMPI_Comm_size");
  load(remote_size_, "PMPI_Comm_remote_size");
  load(test_inter_, "PMPI_Comm_test_inter");
  load(group_, "PMPI_Comm_group");
  load(remote_group_, "PMPI_Comm_remote_group");
  load(translate_, "PMPI_Group_translate_ranks");
  load(free_group_, "PMPI_Group_free");
  load(group_size_, "PMPI_Group_size");
  load(group_rank_, "PMPI_Group_rank");
  load(window_group_, "PMPI_Win_get_group");
  load(topology_, "PMPI_Topo_test");
  load(dimensions_, "PMPI_Cartdim_get");
  load(shift_, "PMPI_Cart_shift");
  load(graph_degree_, "PMPI_Graph_neighbors_count");
  load(graph_neighbours_, "PMPI_Graph_neighbors");
  load(degrees_, "PMPI_Dist_graph_neighbors_count");
  load(neighbours_, "PMPI_Dist_graph_neighbors");

  const auto find = [&](const char* symbol) { return module.Find(symbol); };
  const MpiAbi abi = complete ? MpiAbiOf(place.dli_fname, find) : MpiAbi::kUnknown;
  if (abi == MpiAbi::kOpenMpi) {
    world_ = AddressOf(module, "ompi_mpi_comm_world");
    self_ = AddressOf(module, "ompi_mpi_comm_self");
    no_communicator_ = AddressOf(module, "ompi_mpi_comm_null");
    no_request_ = AddressOf(module, "ompi_request_null");
    no_datatype_ = AddressOf(module, "ompi_mpi_datatype_null");
    no_group_ = AddressOf(module, "ompi_mpi_group_null");
  } else if (abi == MpiAbi::kMpich) {
    is_mpich_ = true;
    world_ = 0x44000000;
    self_ = 0x44000001;
    no_communicator_ = 0x04000000;
    no_request_ = 0x2C000000;
    no_datatype_ = 0x0C000000;
    no_group_ = 0x08000000;
  }
  get_parent_ = reinterpret_cast<int (*)(Handle*)>(module.Find("PMPI_Comm_get_parent"));
  has_mpi4_ = find("PMPI_Isendrecv") != nullptr || find("PMPIX_Barrier_init") != nullptr;
  load(group_of_set_, "PMPI_Group_from_session_pset");
  dlerror();  // Our failed lookups are not the program's.
  if (world_ == 0) {
    Notice({"MPI calls are not recorded: ", place.dli_fname,
            " has the ABI of neither Open MPI nor MPICH. GPROF_TRACE=-mpi silences this"});
    return false;
  }
  const Segment code = SegmentOf(anchor);
  code_start_ = code.start;
  code_end_ = code.end;
  module.KeepForEver();
  return true;
}

bool Library::IsRunning() const {
  int initialized = 0, finalized = 0;
  initialized_(&initialized);
  finalized_(&finalized);
  return initialized != 0 && finalized == 0;
}

void Library::AddSession(Handle session) {
  for (std::atomic<Handle>& place : sessions_) {
    Handle none = 0;
    if (group_of_set_ == nullptr || place.compare_exchange_strong(none, session)) return;
  }
}

void Library::RemoveSession(Handle session) {
  for (std::atomic<Handle>& place : sessions_) {
    Handle open = session;
    if (place.compare_exchange_strong(open, 0)) return;
  }
}

Handle Library::AnySession() const {
  for (const Handle session : sessions_) {
    if (session != 0) return session;
  }
  return 0;
}

bool Library::GetWorldGroup(Handle* group) const {
  if (IsRunning()) return group_(world_, group) == 0;
  const Handle session = AnySession();
  return session != 0 && group_of_set_(session, "mpi://WORLD", group) == 0;
}

Status Library::StatusAt(Word array, size_t index) const {
  if (!is_mpich_) {
    const OpenMpiStatus& status = reinterpret_cast<const OpenMpiStatus*>(array)[index];
    return {status.source, status.tag, status.bytes, status.cancelled != 0};
  }
  const MpichStatus& status = reinterpret_cast<const MpichStatus*>(array)[index];
  return {status.source, status.tag,
          uint64_t{status.bytes_high_and_cancelled >> 1} << 32 | status.bytes_low,
          (status.bytes_high_and_cancelled & 1) != 0};
}

// MPICH's handles have their kind in bits 26 to 29, and are invalid without one of the top two.
bool Library::MayBeValid(Handle handle, Handle null) const {
  return is_mpich_ ? (handle & 0x3C000000) == null && handle >> 30 != 0
                   : handle != 0 && handle != null;
}

uint64_t Library::SizeOf(Handle datatype) const {
  int64_t size = 0;
  return MayBeValid(datatype, no_datatype_) && type_size_(datatype, &size) == 0 && size > 0 ? size
                                                                                            : 0;
}

CommunicatorShape Library::ShapeOf(Handle communicator) const {
  CommunicatorShape shape{};
  int is_inter = 0;
  rank_(communicator, &shape.rank);
  size_(communicator, &shape.size);
  test_inter_(communicator, &is_inter);
  shape.is_inter = is_inter != 0;
  (shape.is_inter ? remote_size_ : size_)(communicator, &shape.peers);
  return shape;
}

int Library::CountParents() const {
  Handle parent = no_communicator_;
  if (get_parent_ != nullptr) get_parent_(&parent);
  return parent != no_communicator_ ? ShapeOf(parent).peers : 0;
}

CommunicatorShape Library::ShapeOfWorld() const {
  CommunicatorShape shape{};
  Handle group = 0;
  if (!GetWorldGroup(&group)) return shape;
  group_rank_(group, &shape.rank);
  group_size_(group, &shape.size);
  free_group_(&group);
  shape.peers = shape.size;
  return shape;
}

Topology Library::TopologyOf(Handle communicator) const {
  int kind = 0, sources = 0, targets = 0, other = 0;
  topology_(communicator, &kind);
  if (kind == (is_mpich_ ? 2 : 1)) {
    dimensions_(communicator, &other);
    return {Topology::kCartesian, 2UL * other, 2UL * other};
  }
  if (kind == (is_mpich_ ? 1 : 2)) {
    graph_degree_(communicator, ShapeOf(communicator).rank, &sources);
    return {Topology::kGraph, static_cast<size_t>(sources), static_cast<size_t>(sources)};
  }
  if (kind != 3) return {};
  degrees_(communicator, &sources, &targets, &other);
  return {Topology::kDistributedGraph, static_cast<size_t>(sources), static_cast<size_t>(targets)};
}

void Library::ListNeighbours(Handle communicator, const Topology& topology, int* ranks,
                             int* room) const {
  const int sources = static_cast<int>(topology.sources);
  if (topology.sources + topology.targets == 0) return;
  if (topology.kind == Topology::kDistributedGraph) {
    neighbours_(communicator, sources, ranks, room, static_cast<int>(topology.targets),
                ranks + sources, room + sources);
    return;
  }
  if (topology.kind == Topology::kGraph) {
    graph_neighbours_(communicator, ShapeOf(communicator).rank, sources, ranks);
  } else {
    for (int i = 0; i < sources; i += 2) shift_(communicator, i / 2, 1, &ranks[i], &ranks[i + 1]);
  }
  std::copy_n(ranks, sources, ranks + sources);
}

int Library::SizeOfGroup(Handle group) const {
  int size = 0;
  return MayBeValid(group, no_group_) && group_size_(group, &size) == 0 ? size : 0;
}

int Library::RankInWindow(Handle group, int member, Handle window) const {
  Handle members = 0;
  int rank = -1;
  if (window_group_(window, &members) != 0) return rank;
  translate_(group, 1, &member, members, &rank);
  free_group_(&members);
  return rank;
}

void Library::ToWorldRanks(Handle communicator, Group group, std::span<const int> ranks,
                           int* out) const {
  std::fill_n(out, ranks.size(), -1);
  Handle from = 0, to = 0;
  const Query get = group == Group::kWindow  ? window_group_
                    : group == Group::kLocal ? group_
                                             : remote_group_;
  if (get(communicator, &from) != 0) return;
  if (GetWorldGroup(&to)) {
    translate_(from, static_cast<int>(ranks.size()), ranks.data(), to, out);
    free_group_(&to);
  }
  free_group_(&from);
}

}  // namespace gpuprof::mpi
