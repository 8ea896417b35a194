// The MPI functions that have hooks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gpuprof::mpi {

// Every argument of these functions is an integer or a pointer, and so travels as one word.
using Word = uintptr_t;
inline constexpr size_t kMostArguments = 12;

enum class Style : uint8_t {
  kBlocking,
  kImmediate,   // Its last argument receives a request.
  kPersistent,  // Its last argument receives a request for MPI_Start.
  kPoll,        // It returns at once, and may have found nothing to do.
};

class Call;
// Makes the call, describes its transfers, and returns its result.
using Handler = int(Call& call);

Handler Plain, Init, Finalize, Abort;
Handler Send, Receive, Sendrecv, SendrecvReplace, Probe, MatchedProbe, MatchedReceive;
Handler Start, StartAll, CompleteOne, CompleteAny, CompleteAll, CompleteSome, GetStatus, Cancel,
    FreeRequest;
Handler Barrier, Bcast, Reduce, Allreduce, Scan, ReduceScatter, ReduceScatterBlock, Gather, Gatherv,
    Scatter, Scatterv, Allgather, Allgatherv, Alltoall, Alltoallv, Alltoallw;
Handler Duplicate, DuplicateLater, Derive, CreateForGroup, CreateInter, FreeCommunicator;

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
  COUNTED(Neighbor_allgather, 7, Plain, kBlocking) \
  COUNTED(Neighbor_allgatherv, 8, Plain, kBlocking) \
  COUNTED(Neighbor_alltoall, 7, Plain, kBlocking) \
  COUNTED(Neighbor_alltoallv, 9, Plain, kBlocking) \
  COUNTED(Neighbor_alltoallw, 9, Plain, kBlocking) \
  COUNTED(Ineighbor_allgather, 8, Plain, kImmediate) \
  COUNTED(Ineighbor_allgatherv, 9, Plain, kImmediate) \
  COUNTED(Ineighbor_alltoall, 8, Plain, kImmediate) \
  COUNTED(Ineighbor_alltoallv, 10, Plain, kImmediate) \
  COUNTED(Ineighbor_alltoallw, 10, Plain, kImmediate) \
  X(Win_fence, 2, Plain, kBlocking) \
  X(File_open, 5, Plain, kBlocking) \
  X(File_close, 1, Plain, kBlocking) \
  X(File_set_view, 6, Plain, kBlocking) \
  COUNTED(File_read_all, 5, Plain, kBlocking) \
  COUNTED(File_write_all, 5, Plain, kBlocking) \
  COUNTED(File_read_at_all, 6, Plain, kBlocking) \
  COUNTED(File_write_at_all, 6, Plain, kBlocking)

#define GPROF_MPI4_FUNCTIONS(X, COUNTED) \
  COUNTED(Isendrecv, 12, Sendrecv, kImmediate) \
  COUNTED(Isendrecv_replace, 9, SendrecvReplace, kImmediate) \
  X(Comm_idup_with_info, 4, DuplicateLater, kImmediate)
// clang-format on

}  // namespace gpuprof::mpi
