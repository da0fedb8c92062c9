from pathlib import Path

from spack_repo.builtin.build_systems.cmake import CMakePackage

from spack.package import *


class Kohort(CMakePackage):
    """Header-only collectives for Kokkos programs, on the host and inside kernels."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()

    version("main", branch="main")

    variant("mpi", default=True, description="Provide kohort::mpi")
    variant("hwloc", default=True, description="Take cache and NUMA domains from hwloc")
    variant("preload", default=True, when="+mpi", description="Build libkohort_mpi.so")

    depends_on("cxx", type="build")
    depends_on("cmake@3.21:", type="build")
    depends_on("kokkos@3.4:")
    depends_on("fmt@9:")
    depends_on("nlohmann-json@3:")
    depends_on("hwloc@2.1:", when="+hwloc")
    depends_on("mpi", when="+mpi")
    depends_on("boost@1.74: +mpi +serialization", when="+mpi")

    def cmake_args(self):
        return [
            self.define_from_variant("KOHORT_ENABLE_MPI", "mpi"),
            self.define_from_variant("KOHORT_ENABLE_HWLOC", "hwloc"),
            self.define("KOHORT_BUILD_PRELOAD", self.spec.satisfies("+preload")),
            self.define("KOHORT_BUILD_TESTS", False),
            self.define("KOHORT_BUILD_EXAMPLES", False),
            self.define("KOHORT_BUILD_BENCHMARKS", False),
        ]
