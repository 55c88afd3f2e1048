"""Messages, collectives and one-sided access through mpi4py, each checked."""

import importlib
import sys
from array import array

MPI = importlib.import_module("mpi4py.MPI")
COUNT = 1 << 17

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
right, left = (rank + 1) % ranks, (rank - 1) % ranks


def numbers(first: int, count: int = COUNT) -> "array[int]":
    return array("q", range(first, first + count))


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"rank {rank}: wrong result of {what}")


for count in (1, 1000, COUNT):
    result = numbers(0, count)
    world.Sendrecv(numbers(rank, count), right, recvbuf=result, source=left)
    expect("Sendrecv", result, numbers(left, count))
    world.Allreduce(numbers(rank + 1, count), result, MPI.MIN)
    expect("Allreduce", result, numbers(1, count))

exposed, own = numbers(0), numbers(rank + 5)
window = MPI.Win.Create(exposed, comm=world)
window.Fence()
window.Put(own, right)
window.Fence()
window.Get(result, right)
window.Fence()
expect("Put", exposed, numbers(left + 5))
expect("Get", result, own)
window.Free()
if world.allreduce(1) == ranks and rank == 0:
    print("all checked")
