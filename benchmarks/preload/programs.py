"""programs.py k_means|petsc_cg: runs a small MPI program, checks its answer, and prints its seconds."""

import sys

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD


def timed(work):
    world.Barrier()
    began = MPI.Wtime()
    work()
    world.Barrier()
    return MPI.Wtime() - began


def k_means(clusters=16, axes=64, points=128):
    truth = 10 * np.eye(clusters, axes)
    data = truth[np.arange(points) % clusters] + np.random.default_rng(world.rank).normal(0, 0.1, (points, axes))
    centres = data[:clusters].copy()

    def iterate():
        world.Bcast(centres)
        for _ in range(10000):
            nearest = ((centres**2).sum(axis=1) - 2 * data @ centres.T).argmin(axis=1)
            members = np.eye(clusters)[nearest]
            sums, counts = members.T @ data, np.bincount(nearest, minlength=clusters)
            world.Allreduce(MPI.IN_PLACE, sums)
            world.Allreduce(MPI.IN_PLACE, counts)
            centres[:] = sums / counts[:, None]

    seconds = timed(iterate)
    assert np.abs(centres - truth).max() < 0.2
    return seconds


def petsc_cg(n=48):
    from petsc4py import PETSc

    matrix = PETSc.Mat().createAIJ([n * n, n * n], nnz=5)
    for row in range(*matrix.getOwnershipRange()):
        i, j = divmod(row, n)
        matrix[row, row] = 4
        for x, y in (i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1):
            if 0 <= x < n and 0 <= y < n:
                matrix[row, x * n + y] = -1
    matrix.assemble()
    solution, load = matrix.createVecs()
    solution.set(1)
    matrix.mult(solution, load)
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setTolerances(rtol=1e-10)

    def solve():
        for _ in range(400):
            solver.solve(load, solution)

    seconds = timed(solve)
    solution.shift(-1)
    assert solution.norm(PETSc.NormType.INFINITY) < 1e-6
    return seconds


elapsed = {"k_means": k_means, "petsc_cg": petsc_cg}[sys.argv[1]]()
if world.rank == 0:
    print(f"{elapsed:.6f}")
