! A Fortran program that knows nothing of Kohort. Its checks are compiled once for each of MPI's three bindings.

#ifndef CHECKS
module tally
  implicit none
  integer :: failures = 0, to_serve = 0, requests = 0
contains
  ! Each check follows one call that is to be served.
  subroutine expect(passed, what)
    logical, intent(in) :: passed
    character(*), intent(in) :: what
    to_serve = to_serve + 1
    if (passed) return
    failures = failures + 1
    print '(2a)', 'wrong: ', what
  end subroutine
end module

#define CHECKS
#define HANDLE(kind) integer
#define ERROR , error
subroutine with_header()
  use tally
  implicit none
  include 'mpif.h'
#include "plain_mpi.F90"
end subroutine

subroutine with_module()
  use tally
  use mpi
  implicit none
#include "plain_mpi.F90"
end subroutine

#undef HANDLE
#undef ERROR
#define HANDLE(kind) type(kind)
#define ERROR
subroutine with_f08()
  use tally
  use mpi_f08
  implicit none
#include "plain_mpi.F90"
end subroutine

subroutine keep_left(left, right, count, datatype)
  implicit none
  integer :: count, datatype, left(count), right(count)
  right = left
end subroutine

! The operator does not commute, and has Fortran's calling convention.
subroutine with_own_operator()
  use tally
  use mpi
  implicit none
  external keep_left
  integer :: op, rank, first(1), error
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Op_create(keep_left, .false., op, error)
  first = rank + 5
  call MPI_Scan(MPI_IN_PLACE, first, 1, MPI_INTEGER, op, MPI_COMM_WORLD, error)
  call expect(first(1) == 5, 'an operator of its own')
  call MPI_Op_free(op, error)
end subroutine

subroutine start_with_module()
  use mpi
  implicit none
  integer :: provided, error
  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, error)
end subroutine

! An argument says that there are two hosts, and has MPI start through the older binding.
program plain_mpi
  use tally
  use mpi_f08
  implicit none
  integer :: rank, forwarded = 0
  if (command_argument_count() > 0) then
    call start_with_module()
  else
    call MPI_Init()
  end if
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call with_header()
  call with_module()
  call with_f08()
  call with_own_operator()
  if (command_argument_count() > 0) forwarded = requests
  print '(3(a, i0))', 'expected: rank ', rank, ' served ', to_serve - forwarded, ' calls and forwarded ', forwarded
  flush (6)
  call MPI_Finalize()
  if (failures > 0) error stop
end program

#else
  integer, parameter :: quad = selected_real_kind(30)
  HANDLE(MPI_Comm) :: comm
  HANDLE(MPI_Datatype) :: absolute, types(8)
  integer :: rank, n, error, i, one(1), ranks(8), all_of(8), ones(8), places(8), reversed(8)
  HANDLE(MPI_Request) :: started(3)
  integer, volatile :: far(1), total(1), gathered(8)
  integer(MPI_ADDRESS_KIND) :: address(1)
  logical :: truth(2)
  double precision :: located(2)
  complex :: z(1)
  real(quad) :: fine(1)

  call MPI_Comm_dup(MPI_COMM_WORLD, comm ERROR)
  call MPI_Comm_rank(comm, rank ERROR)
  call MPI_Comm_size(comm, n ERROR)
  ones = 1
  types = MPI_INTEGER
  places = [(i, i = 0, 7)]
  reversed = n - 1 - places
  ranks = rank

  error = -1
  call MPI_Barrier(comm, error)
  call expect(error == MPI_SUCCESS, 'Barrier')
  far = rank
  call MPI_Get_address(far, address(1) ERROR)
  call MPI_Type_create_hindexed(1, ones, address, MPI_INTEGER, absolute ERROR)
  call MPI_Type_commit(absolute ERROR)
  call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, comm ERROR)
  call expect(far(1) == 1, 'Bcast from MPI_BOTTOM')
  call MPI_Type_free(absolute ERROR)

  all_of = -1
  call MPI_Gather(ranks, 1, MPI_INTEGER, all_of, 1, MPI_INTEGER, 0, comm ERROR)
  call expect(rank /= 0 .or. all(all_of(:n) == places(:n)), 'Gather')
  call MPI_Gatherv(ranks, 1, MPI_INTEGER, all_of, ones, reversed, MPI_INTEGER, 0, comm ERROR)
  call expect(rank /= 0 .or. all(all_of(:n) == reversed(:n)), 'Gatherv')
  call MPI_Scatter(places, 1, MPI_INTEGER, one, 1, MPI_INTEGER, 0, comm ERROR)
  call expect(one(1) == rank, 'Scatter')
  call MPI_Scatterv(places, ones, reversed, MPI_INTEGER, one, 1, MPI_INTEGER, 0, comm ERROR)
  call expect(one(1) == n - 1 - rank, 'Scatterv')
  all_of = rank
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all_of, 1, MPI_INTEGER, comm ERROR)
  call expect(all(all_of(:n) == places(:n)), 'Allgather in place')
  call MPI_Allgatherv(ranks, 1, MPI_INTEGER, all_of, ones, reversed, MPI_INTEGER, comm ERROR)
  call expect(all(all_of(:n) == reversed(:n)), 'Allgatherv')
  call MPI_Alltoall(ranks, 1, MPI_INTEGER, all_of, 1, MPI_INTEGER, comm ERROR)
  call expect(all(all_of(:n) == places(:n)), 'Alltoall')
  call MPI_Alltoallv(ranks, ones, places, MPI_INTEGER, all_of, ones, reversed, MPI_INTEGER, comm ERROR)
  call expect(all(all_of(:n) == reversed(:n)), 'Alltoallv')
  call MPI_Alltoallw(ranks, ones, 4 * places, types, all_of, ones, 4 * places, types, comm ERROR)
  call expect(all(all_of(:n) == places(:n)), 'Alltoallw')

  total = 1
  call MPI_Ibarrier(comm, started(1) ERROR)
  call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, comm, started(2) ERROR)
  call MPI_Igather(ranks, 1, MPI_INTEGER, gathered, 1, MPI_INTEGER, 1, comm, started(3) ERROR)
  call MPI_Waitall(3, started, MPI_STATUSES_IGNORE ERROR)
  requests = requests + 3
  call expect(started(1) == MPI_REQUEST_NULL, 'Ibarrier')
  call expect(total(1) == n, 'Iallreduce')
  call expect(rank /= 1 .or. all(gathered(:n) == places(:n)), 'Igather')

  truth = [rank == 1, .false.]
  call MPI_Allreduce(MPI_IN_PLACE, truth, 2, MPI_LOGICAL, MPI_LOR, comm ERROR)
  call expect(truth(1) .and. .not. truth(2), 'a logical or')
  located = [dble(min(rank, 1)), dble(rank)]
  call MPI_Allreduce(MPI_IN_PLACE, located, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, comm ERROR)
  call expect(all(located == 1), 'a located maximum')
  fine = 1 + 2.0_quad**(-100)
  call MPI_Allreduce(MPI_IN_PLACE, fine, 1, MPI_REAL16, MPI_SUM, comm ERROR)
  call expect(fine(1) - n == n * 2.0_quad**(-100), 'a sum of quadruple precision')
  z = (0, 1)
  call MPI_Scan(MPI_IN_PLACE, z, 1, MPI_COMPLEX, MPI_PROD, comm ERROR)
  call expect(z(1) == (0, 1)**(rank + 1), 'a complex product')
  call MPI_Exscan(ones, one, 1, MPI_INTEGER, MPI_SUM, comm ERROR)
  call expect(rank == 0 .or. one(1) == rank, 'Exscan')
  call MPI_Reduce(ranks, one, 1, MPI_INTEGER, MPI_MAX, 0, comm ERROR)
  call expect(rank /= 0 .or. one(1) == n - 1, 'Reduce')
  call MPI_Reduce_scatter_block(places, one, 1, MPI_INTEGER, MPI_SUM, comm ERROR)
  call expect(one(1) == n * rank, 'Reduce_scatter_block')
  call MPI_Reduce_scatter(reversed, one, ones, MPI_INTEGER, MPI_SUM, comm ERROR)
  call MPI_Comm_free(comm ERROR)
  call expect(one(1) == n * (n - 1 - rank) .and. comm == MPI_COMM_NULL, 'Reduce_scatter, and Comm_free')
#endif
