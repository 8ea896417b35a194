! Two ranks exchange through each of Fortran's three bindings, with 1, 2 and 3 integers.
#define EXCHANGE(n) \
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error); \
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error); \
  mine = rank + 1; \
  call MPI_Irecv(theirs, 3, MPI_INTEGER, MPI_ANY_SOURCE, n, copy, requests(1), error); \
  call MPI_Isend(mine, n, MPI_INTEGER, 1 - rank, n, copy, requests(2), error); \
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error); \
  call MPI_Allreduce(MPI_IN_PLACE, mine, n, MPI_INTEGER, MPI_SUM, copy, error); \
  call MPI_Barrier(copy, error); \
  if (theirs(n) /= 2 - rank .or. mine(n) /= 3) stop 3

subroutine with_header()
  implicit none
  include 'mpif.h'
  integer :: rank, error, copy, requests(2), mine(3), theirs(3)
  EXCHANGE(1)
end subroutine

subroutine with_module()
  use mpi
  implicit none
  integer :: rank, error, copy, requests(2), mine(3), theirs(3)
  EXCHANGE(2)
end subroutine

program with_f08
  use mpi_f08
  implicit none
  integer :: rank, error, mine(3), theirs(3)
  type(MPI_Comm) :: copy
  type(MPI_Request) :: requests(2)
  call MPI_Init()
  call with_header()
  call with_module()
  EXCHANGE(3)
  call MPI_Finalize()
end program
