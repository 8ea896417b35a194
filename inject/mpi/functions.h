// The MPI functions that have hooks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gpuprof::mpi {

// Every argument of these functions is an integer or a pointer, and so travels as one word.
using Word = uintptr_t;
inline constexpr size_t kMostArguments = 13;

enum class Style : uint8_t {
  kBlocking,
  kImmediate,   // Its last argument receives a request.
  kPersistent,  // Its last argument receives a request for MPI_Start.
  kPoll,        // It returns at once, and may have found nothing to do.
};

class Call;
// Makes the call, describes its transfers, and returns its result.
using Handler = int(Call& call);

Handler Plain, Init, Finalize, StartSession, EndSession, Abort;
Handler Send, Receive, Sendrecv, SendrecvReplace, Probe, MatchedProbe, MatchedReceive;
Handler PartitionedSend, PartitionedReceive, ReadyOne, ReadyRange, ReadyList, HasArrived;
Handler Start, StartAll, CompleteOne, CompleteAny, CompleteAll, CompleteSome, GetStatus, Cancel,
    FreeRequest;
Handler Barrier, Bcast, Reduce, Allreduce, Scan, ReduceScatter, ReduceScatterBlock, Gather, Gatherv,
    Scatter, Scatterv, Allgather, Allgatherv, Alltoall, Alltoallv, Alltoallw;
Handler Duplicate, DuplicateLater, Derive, CreateForGroup, CreateFromGroups, CreateInter,
    FreeCommunicator;
Handler NeighbourBlocks, NeighbourAllgatherv, NeighbourAlltoallv, NeighbourAlltoallw;
Handler CreateWindow, AllocateWindow, CreateDynamicWindow, FreeWindow, Fence, Put, Get,
    GetAccumulate, FetchAndOp, CompareAndSwap, LockOne, LockAll, UnlockOne, UnlockAll, FlushOne,
    FlushAll, StartAccess, CompleteAccess, PostExposure, EndExposure;
Handler OpenFile, CloseFile, FileCollective, ReadAlone, WriteAlone, ReadTogether, WriteTogether,
    BeginRead, BeginWrite, EndRead;

struct Function {
  std::string_view name;  // As it is shown: without the _c of a large-count form.
  Handler* handler;
  Style style;
  uint8_t arity;
  bool has_large_counts;
};

// X(name, arity, handler, style). Those of COUNTED also have a form with large counts.
// clang-format off
#define GPROF_MPI3_FUNCTIONS(X, COUNTED) \
  X(Init, 2, Init, kBlocking) \
  X(Init_thread, 4, Init, kBlocking) \
  X(Finalize, 0, Finalize, kBlocking) \
  X(Abort, 2, Abort, kBlocking) \
  COUNTED(Send, 6, Send, kBlocking) \
  COUNTED(Bsend, 6, Send, kBlocking) \
  COUNTED(Rsend, 6, Send, kBlocking) \
  COUNTED(Ssend, 6, Send, kBlocking) \
  COUNTED(Isend, 7, Send, kImmediate) \
  COUNTED(Ibsend, 7, Send, kImmediate) \
  COUNTED(Irsend, 7, Send, kImmediate) \
  COUNTED(Issend, 7, Send, kImmediate) \
  COUNTED(Send_init, 7, Send, kPersistent) \
  COUNTED(Bsend_init, 7, Send, kPersistent) \
  COUNTED(Rsend_init, 7, Send, kPersistent) \
  COUNTED(Ssend_init, 7, Send, kPersistent) \
  COUNTED(Recv, 7, Receive, kBlocking) \
  COUNTED(Irecv, 7, Receive, kImmediate) \
  COUNTED(Recv_init, 7, Receive, kPersistent) \
  COUNTED(Sendrecv, 12, Sendrecv, kBlocking) \
  COUNTED(Sendrecv_replace, 9, SendrecvReplace, kBlocking) \
  X(Probe, 4, Probe, kBlocking) \
  X(Iprobe, 5, Probe, kPoll) \
  X(Mprobe, 5, MatchedProbe, kBlocking) \
  X(Improbe, 6, MatchedProbe, kPoll) \
  COUNTED(Mrecv, 5, MatchedReceive, kBlocking) \
  COUNTED(Imrecv, 5, MatchedReceive, kImmediate) \
  X(Start, 1, Start, kImmediate) \
  X(Startall, 2, StartAll, kImmediate) \
  X(Wait, 2, CompleteOne, kBlocking) \
  X(Test, 3, CompleteOne, kPoll) \
  X(Waitany, 4, CompleteAny, kBlocking) \
  X(Testany, 5, CompleteAny, kPoll) \
  X(Waitall, 3, CompleteAll, kBlocking) \
  X(Testall, 4, CompleteAll, kPoll) \
  X(Waitsome, 5, CompleteSome, kBlocking) \
  X(Testsome, 5, CompleteSome, kPoll) \
  X(Request_get_status, 3, GetStatus, kPoll) \
  X(Cancel, 1, Cancel, kImmediate) \
  X(Request_free, 1, FreeRequest, kImmediate) \
  X(Barrier, 1, Barrier, kBlocking) \
  X(Ibarrier, 2, Barrier, kImmediate) \
  COUNTED(Bcast, 5, Bcast, kBlocking) \
  COUNTED(Ibcast, 6, Bcast, kImmediate) \
  COUNTED(Reduce, 7, Reduce, kBlocking) \
  COUNTED(Ireduce, 8, Reduce, kImmediate) \
  COUNTED(Allreduce, 6, Allreduce, kBlocking) \
  COUNTED(Iallreduce, 7, Allreduce, kImmediate) \
  COUNTED(Scan, 6, Scan, kBlocking) \
  COUNTED(Iscan, 7, Scan, kImmediate) \
  COUNTED(Exscan, 6, Scan, kBlocking) \
  COUNTED(Iexscan, 7, Scan, kImmediate) \
  COUNTED(Reduce_scatter, 6, ReduceScatter, kBlocking) \
  COUNTED(Ireduce_scatter, 7, ReduceScatter, kImmediate) \
  COUNTED(Reduce_scatter_block, 6, ReduceScatterBlock, kBlocking) \
  COUNTED(Ireduce_scatter_block, 7, ReduceScatterBlock, kImmediate) \
  COUNTED(Gather, 8, Gather, kBlocking) \
  COUNTED(Igather, 9, Gather, kImmediate) \
  COUNTED(Gatherv, 9, Gatherv, kBlocking) \
  COUNTED(Igatherv, 10, Gatherv, kImmediate) \
  COUNTED(Scatter, 8, Scatter, kBlocking) \
  COUNTED(Iscatter, 9, Scatter, kImmediate) \
  COUNTED(Scatterv, 9, Scatterv, kBlocking) \
  COUNTED(Iscatterv, 10, Scatterv, kImmediate) \
  COUNTED(Allgather, 7, Allgather, kBlocking) \
  COUNTED(Iallgather, 8, Allgather, kImmediate) \
  COUNTED(Allgatherv, 8, Allgatherv, kBlocking) \
  COUNTED(Iallgatherv, 9, Allgatherv, kImmediate) \
  COUNTED(Alltoall, 7, Alltoall, kBlocking) \
  COUNTED(Ialltoall, 8, Alltoall, kImmediate) \
  COUNTED(Alltoallv, 9, Alltoallv, kBlocking) \
  COUNTED(Ialltoallv, 10, Alltoallv, kImmediate) \
  COUNTED(Alltoallw, 9, Alltoallw, kBlocking) \
  COUNTED(Ialltoallw, 10, Alltoallw, kImmediate) \
  X(Comm_dup, 2, Duplicate, kBlocking) \
  X(Comm_dup_with_info, 3, Duplicate, kBlocking) \
  X(Comm_idup, 3, DuplicateLater, kImmediate) \
  X(Comm_create, 3, Derive, kBlocking) \
  X(Comm_split, 4, Derive, kBlocking) \
  X(Comm_split_type, 5, Derive, kBlocking) \
  X(Cart_create, 6, Derive, kBlocking) \
  X(Cart_sub, 3, Derive, kBlocking) \
  X(Graph_create, 6, Derive, kBlocking) \
  X(Dist_graph_create, 9, Derive, kBlocking) \
  X(Dist_graph_create_adjacent, 10, Derive, kBlocking) \
  X(Intercomm_merge, 3, Derive, kBlocking) \
  X(Comm_create_group, 4, CreateForGroup, kBlocking) \
  X(Intercomm_create, 6, CreateInter, kBlocking) \
  X(Comm_free, 1, FreeCommunicator, kBlocking) \
  X(Comm_disconnect, 1, FreeCommunicator, kBlocking) \
  X(Comm_spawn, 8, Plain, kBlocking) \
  X(Comm_spawn_multiple, 9, Plain, kBlocking) \
  X(Comm_accept, 5, Plain, kBlocking) \
  X(Comm_connect, 5, Plain, kBlocking) \
  X(Comm_join, 2, Plain, kBlocking) \
  COUNTED(Buffer_detach, 2, Plain, kBlocking) \
  COUNTED(Neighbor_allgather, 7, NeighbourBlocks, kBlocking) \
  COUNTED(Neighbor_allgatherv, 8, NeighbourAllgatherv, kBlocking) \
  COUNTED(Neighbor_alltoall, 7, NeighbourBlocks, kBlocking) \
  COUNTED(Neighbor_alltoallv, 9, NeighbourAlltoallv, kBlocking) \
  COUNTED(Neighbor_alltoallw, 9, NeighbourAlltoallw, kBlocking) \
  COUNTED(Ineighbor_allgather, 8, NeighbourBlocks, kImmediate) \
  COUNTED(Ineighbor_allgatherv, 9, NeighbourAllgatherv, kImmediate) \
  COUNTED(Ineighbor_alltoall, 8, NeighbourBlocks, kImmediate) \
  COUNTED(Ineighbor_alltoallv, 10, NeighbourAlltoallv, kImmediate) \
  COUNTED(Ineighbor_alltoallw, 10, NeighbourAlltoallw, kImmediate) \
  COUNTED(Win_create, 6, CreateWindow, kBlocking) \
  COUNTED(Win_allocate, 6, AllocateWindow, kBlocking) \
  COUNTED(Win_allocate_shared, 6, AllocateWindow, kBlocking) \
  X(Win_create_dynamic, 3, CreateDynamicWindow, kBlocking) \
  X(Win_free, 1, FreeWindow, kBlocking) \
  X(Win_fence, 2, Fence, kBlocking) \
  COUNTED(Put, 8, Put, kBlocking) \
  COUNTED(Rput, 9, Put, kImmediate) \
  COUNTED(Get, 8, Get, kBlocking) \
  COUNTED(Rget, 9, Get, kImmediate) \
  COUNTED(Accumulate, 9, Put, kBlocking) \
  COUNTED(Raccumulate, 10, Put, kImmediate) \
  COUNTED(Get_accumulate, 12, GetAccumulate, kBlocking) \
  COUNTED(Rget_accumulate, 13, GetAccumulate, kImmediate) \
  X(Fetch_and_op, 7, FetchAndOp, kBlocking) \
  X(Compare_and_swap, 7, CompareAndSwap, kBlocking) \
  X(Win_lock, 4, LockOne, kBlocking) \
  X(Win_lock_all, 2, LockAll, kBlocking) \
  X(Win_unlock, 2, UnlockOne, kBlocking) \
  X(Win_unlock_all, 1, UnlockAll, kBlocking) \
  X(Win_flush, 2, FlushOne, kBlocking) \
  X(Win_flush_local, 2, FlushOne, kBlocking) \
  X(Win_flush_all, 1, FlushAll, kBlocking) \
  X(Win_flush_local_all, 1, FlushAll, kBlocking) \
  X(Win_start, 3, StartAccess, kBlocking) \
  X(Win_complete, 1, CompleteAccess, kBlocking) \
  X(Win_post, 3, PostExposure, kBlocking) \
  X(Win_wait, 1, EndExposure, kBlocking) \
  X(Win_test, 2, EndExposure, kPoll) \
  X(Win_sync, 1, Plain, kPoll) \
  X(File_open, 5, OpenFile, kBlocking) \
  X(File_close, 1, CloseFile, kBlocking) \
  X(File_delete, 2, Plain, kBlocking) \
  X(File_get_size, 2, Plain, kBlocking) \
  X(File_get_position_shared, 2, Plain, kBlocking) \
  X(File_set_view, 6, FileCollective, kBlocking) \
  X(File_set_size, 2, FileCollective, kBlocking) \
  X(File_set_info, 2, FileCollective, kBlocking) \
  X(File_set_atomicity, 2, FileCollective, kBlocking) \
  X(File_preallocate, 2, FileCollective, kBlocking) \
  X(File_seek_shared, 3, FileCollective, kBlocking) \
  X(File_sync, 1, FileCollective, kBlocking) \
  COUNTED(File_read, 5, ReadAlone, kBlocking) \
  COUNTED(File_iread, 5, ReadAlone, kImmediate) \
  COUNTED(File_read_at, 6, ReadAlone, kBlocking) \
  COUNTED(File_iread_at, 6, ReadAlone, kImmediate) \
  COUNTED(File_read_shared, 5, ReadAlone, kBlocking) \
  COUNTED(File_iread_shared, 5, ReadAlone, kImmediate) \
  COUNTED(File_read_all, 5, ReadTogether, kBlocking) \
  COUNTED(File_iread_all, 5, ReadTogether, kImmediate) \
  COUNTED(File_read_at_all, 6, ReadTogether, kBlocking) \
  COUNTED(File_iread_at_all, 6, ReadTogether, kImmediate) \
  COUNTED(File_read_ordered, 5, ReadTogether, kBlocking) \
  COUNTED(File_read_all_begin, 4, BeginRead, kBlocking) \
  X(File_read_all_end, 3, EndRead, kBlocking) \
  COUNTED(File_read_at_all_begin, 5, BeginRead, kBlocking) \
  X(File_read_at_all_end, 3, EndRead, kBlocking) \
  COUNTED(File_read_ordered_begin, 4, BeginRead, kBlocking) \
  X(File_read_ordered_end, 3, EndRead, kBlocking) \
  COUNTED(File_write, 5, WriteAlone, kBlocking) \
  COUNTED(File_iwrite, 5, WriteAlone, kImmediate) \
  COUNTED(File_write_at, 6, WriteAlone, kBlocking) \
  COUNTED(File_iwrite_at, 6, WriteAlone, kImmediate) \
  COUNTED(File_write_shared, 5, WriteAlone, kBlocking) \
  COUNTED(File_iwrite_shared, 5, WriteAlone, kImmediate) \
  COUNTED(File_write_all, 5, WriteTogether, kBlocking) \
  COUNTED(File_iwrite_all, 5, WriteTogether, kImmediate) \
  COUNTED(File_write_at_all, 6, WriteTogether, kBlocking) \
  COUNTED(File_iwrite_at_all, 6, WriteTogether, kImmediate) \
  COUNTED(File_write_ordered, 5, WriteTogether, kBlocking) \
  COUNTED(File_write_all_begin, 4, BeginWrite, kBlocking) \
  X(File_write_all_end, 3, FileCollective, kBlocking) \
  COUNTED(File_write_at_all_begin, 5, BeginWrite, kBlocking) \
  X(File_write_at_all_end, 3, FileCollective, kBlocking) \
  COUNTED(File_write_ordered_begin, 4, BeginWrite, kBlocking) \
  X(File_write_ordered_end, 3, FileCollective, kBlocking)

#define GPROF_MPI4_FUNCTIONS(X, COUNTED) \
  COUNTED(Isendrecv, 12, Sendrecv, kImmediate) \
  COUNTED(Isendrecv_replace, 9, SendrecvReplace, kImmediate) \
  X(Comm_idup_with_info, 4, DuplicateLater, kImmediate) \
  X(Session_init, 3, StartSession, kBlocking) \
  X(Session_finalize, 1, EndSession, kBlocking) \
  X(Comm_create_from_group, 5, CreateFromGroups, kBlocking) \
  X(Intercomm_create_from_groups, 8, CreateFromGroups, kBlocking) \
  X(Psend_init, 9, PartitionedSend, kPersistent) \
  X(Precv_init, 9, PartitionedReceive, kPersistent) \
  X(Pready, 2, ReadyOne, kImmediate) \
  X(Pready_range, 3, ReadyRange, kImmediate) \
  X(Pready_list, 3, ReadyList, kImmediate) \
  X(Parrived, 3, HasArrived, kPoll) \
  GPROF_PERSISTENT_COLLECTIVES(X, COUNTED)

// Open MPI 4 has these too, as MPIX_.
#define GPROF_PERSISTENT_COLLECTIVES(X, COUNTED) \
  X(Barrier_init, 3, Barrier, kPersistent) \
  COUNTED(Bcast_init, 7, Bcast, kPersistent) \
  COUNTED(Reduce_init, 9, Reduce, kPersistent) \
  COUNTED(Allreduce_init, 8, Allreduce, kPersistent) \
  COUNTED(Scan_init, 8, Scan, kPersistent) \
  COUNTED(Exscan_init, 8, Scan, kPersistent) \
  COUNTED(Reduce_scatter_init, 8, ReduceScatter, kPersistent) \
  COUNTED(Reduce_scatter_block_init, 8, ReduceScatterBlock, kPersistent) \
  COUNTED(Gather_init, 10, Gather, kPersistent) \
  COUNTED(Gatherv_init, 11, Gatherv, kPersistent) \
  COUNTED(Scatter_init, 10, Scatter, kPersistent) \
  COUNTED(Scatterv_init, 11, Scatterv, kPersistent) \
  COUNTED(Allgather_init, 9, Allgather, kPersistent) \
  COUNTED(Allgatherv_init, 10, Allgatherv, kPersistent) \
  COUNTED(Alltoall_init, 9, Alltoall, kPersistent) \
  COUNTED(Alltoallv_init, 11, Alltoallv, kPersistent) \
  COUNTED(Alltoallw_init, 11, Alltoallw, kPersistent) \
  COUNTED(Neighbor_allgather_init, 9, NeighbourBlocks, kPersistent) \
  COUNTED(Neighbor_allgatherv_init, 10, NeighbourAllgatherv, kPersistent) \
  COUNTED(Neighbor_alltoall_init, 9, NeighbourBlocks, kPersistent) \
  COUNTED(Neighbor_alltoallv_init, 11, NeighbourAlltoallv, kPersistent) \
  COUNTED(Neighbor_alltoallw_init, 11, NeighbourAlltoallw, kPersistent)
// clang-format on

}  // namespace gpuprof::mpi
