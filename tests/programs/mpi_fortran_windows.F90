! Two ranks put and write 1, 2 and 3 integers through each of Fortran's three bindings.
#define PUT_AND_WRITE(n) \
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error); \
  mine = rank + 1; \
  call MPI_Win_create(theirs, 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window, error); \
  call MPI_Win_fence(0, window, error); \
  call MPI_Put(mine, n, MPI_INTEGER, 1 - rank, 0_MPI_ADDRESS_KIND, n, MPI_INTEGER, window, error); \
  call MPI_Win_fence(0, window, error); \
  call MPI_Win_free(window, error); \
  call get_command_argument(1, path); \
  call MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file, error); \
  call MPI_File_write_at_all(file, 12_MPI_OFFSET_KIND * rank, mine, n, MPI_INTEGER, MPI_STATUS_IGNORE, error); \
  call MPI_File_close(file, error); \
  if (theirs(n) /= 2 - rank) stop 3
#define DECLARE \
  integer :: rank, error, mine(3); \
  integer, volatile, save :: theirs(8); \
  character(len=1000) :: path

subroutine with_header()
  implicit none
  include 'mpif.h'
  DECLARE
  integer :: window, file
  PUT_AND_WRITE(1)
end subroutine

subroutine with_module()
  use mpi
  implicit none
  DECLARE
  integer :: window, file
  PUT_AND_WRITE(2)
end subroutine

program with_f08
  use mpi_f08
  implicit none
  DECLARE
  type(MPI_Win) :: window
  type(MPI_File) :: file
  call MPI_Init()
  call with_header()
  call with_module()
  PUT_AND_WRITE(3)
  call MPI_Finalize()
end program
