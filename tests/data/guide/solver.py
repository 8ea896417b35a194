"""Four ranks in a ring, of which rank 2 is late. With `hang`, it stops in its 41st step."""

import os
import sys
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def read_forcing(step):
    if step == 40 and "hang" in sys.argv:
        os.read(os.pipe()[0], 1)
    time.sleep(0.02)


def main():
    halo, received = bytearray(16), bytearray(16)
    right, left = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    for step in range(60):
        time.sleep(0.005)  # Stands for the work.
        if world.rank == 2:
            read_forcing(step)
        world.Sendrecv(halo, right, 0, received, left, 0)
        world.Allreduce(MPI.IN_PLACE, halo, MPI.BOR)


main()
