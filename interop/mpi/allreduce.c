/* All-reduces of several sizes. Every rank checks every element. */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

enum { LARGEST = 1 << 17 };

static uint64_t mine[LARGEST], sums[LARGEST];

static uint64_t element(int rank, int count, int index)
{
	return (rank + 1) * 0x9e3779b97f4a7c15u * (uint64_t)(count + index);
}

static void check_allreduce(int rank, int ranks, int count)
{
	for (int i = 0; i < count; i++)
		mine[i] = element(rank, count, i);
	MPI_Allreduce(mine, sums, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		uint64_t wanted = 0;
		for (int other = 0; other < ranks; other++)
			wanted += element(other, count, i);
		if (sums[i] != wanted) {
			fprintf(stderr, "rank %d: element %d of %d is wrong\n", rank, i, count);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	}
}

int main(int argc, char **argv)
{
	int rank, ranks;

	/* MPI's default error handler ends the job. */
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int count = 2; count <= LARGEST; count *= 16)
		check_allreduce(rank, ranks, count);
	printf("rank %d of %d: sums of up to %zu bytes are right\n", rank, ranks, sizeof sums);
	MPI_Finalize();
	return 0;
}
