"""Faults that were written without knowledge of the diagnosis rules, and checked by wall time."""

from answers.catalogue import ON_STANDINS
from answers.runs import Program

KERNELS = {"STANDIN_KERNEL_NS": "head_=150,attention=30000,mlp=34000,sample=50000"}
DECODING = Program("decoding.py", variables=ON_STANDINS | KERNELS)
PARTICLES = Program("particles.c", ranks=2)
ACCESS_LOGS = Program("access_logs.py")
ALIGNMENT = Program("alignment.c")

# The program without the fault, the fault's name, and its cause.
FAULTS_APART: list[tuple[Program, str, str]] = [
    (DECODING, "stop_check", "a scalar is read back from the GPU after every token"),
    (DECODING, "head_loop", "tiny kernels are launched for each attention head"),
    (DECODING, "pageable_offload", "a copy to pageable memory blocks the host"),
    (PARTICLES, "block_split", "load imbalance that moves from rank to rank"),
    (PARTICLES, "single_sends", "one tiny message for each particle"),
    (PARTICLES, "every_frame", "rank 0 is late because it writes text output at every step"),
    (ACCESS_LOGS, "threads", "Python threads take turns at the GIL"),
    (ACCESS_LOGS, "collections", "a full garbage collection after every shard"),
    (ACCESS_LOGS, "serial_downloads", "slow loader: inputs are fetched one at a time"),
    (ALIGNMENT, "wide_lock", "a contended lock is held during the computation"),
    (ALIGNMENT, "inherited_pinning", "two busy threads are confined to one core"),
    (ALIGNMENT, "byte_reads", "the input is read with one system call for each byte"),
]
