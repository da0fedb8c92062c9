#pragma once

// What the library needs to know of a datatype.

#include <mpi.h>

#include <cstddef>
#include <cstdint>

namespace preload {

/// How a type was made. MPI 4's ordinary query is an error on a type from a large-count constructor.
inline int combiner_of(MPI_Datatype type) {
  int combiner = 0;
#if MPI_VERSION >= 4
  MPI_Count integers = 0, addresses = 0, counts = 0, types = 0;
  PMPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner);
#else
  int integers = 0, addresses = 0, types = 0;
  PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
#endif
  return combiner;
}

struct Datatype {
  MPI_Datatype handle;
  std::size_t size;
  MPI_Aint extent;
  bool dense;        ///< Its memory is its packed form.
  bool dense_alone;  ///< That of one element is, as with MPI_DOUBLE_INT, whose padding comes last.

  /// `type` is not MPI_DATATYPE_NULL.
  static Datatype of(MPI_Datatype type) {
    // Asking MPI takes as long as a short call does, and a named type never changes.
    static thread_local Datatype last_named __attribute__((tls_model("initial-exec")));
    return last_named.size != 0 && last_named.handle == type ? last_named : ask(type, last_named);
  }

 private:
  [[gnu::noinline]] static Datatype ask(MPI_Datatype type, Datatype& last_named) {
    MPI_Count bytes = 0;
    MPI_Aint lower = 0, span = 0;
    PMPI_Type_size_x(type, &bytes);
    PMPI_Type_get_extent(type, &lower, &span);
    const bool named = combiner_of(type) == MPI_COMBINER_NAMED;
    MPI_Aint true_lower = 0, true_span = -1;
    if (named) PMPI_Type_get_true_extent(type, &true_lower, &true_span);
    const Datatype described{type, static_cast<std::size_t>(bytes), span,
                             lower == 0 && span == bytes && (named || in_order(type)),
                             true_lower == 0 && true_span == bytes};
    if (named) last_named = described;
    return described;
  }

  /// A derived type with no gaps may still list its parts in another order.
  static bool in_order(MPI_Datatype type, bool borrowed = false) {
    const int combiner = combiner_of(type);
    if (combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL || combiner == MPI_COMBINER_F90_COMPLEX ||
        combiner == MPI_COMBINER_F90_INTEGER)
      return true;
    const bool repeats = combiner == MPI_COMBINER_CONTIGUOUS || combiner == MPI_COMBINER_DUP;
    MPI_Datatype inner = repeats ? repeated_by(type, combiner == MPI_COMBINER_DUP ? 0 : 1) : MPI_DATATYPE_NULL;
    if (borrowed) PMPI_Type_free(&type);
    return repeats && in_order(inner, true);
  }

  static MPI_Datatype repeated_by(MPI_Datatype type, int counts) {
    MPI_Datatype inner = MPI_DATATYPE_NULL;
    int count = 0;
    MPI_Aint no_address = 0;
#if MPI_VERSION >= 4
    MPI_Count large_count = 0;
    PMPI_Type_get_contents_c(type, counts, 0, counts, 1, &count, &no_address, &large_count, &inner);
#else
    PMPI_Type_get_contents(type, counts, 0, 1, &count, &no_address, &inner);
#endif
    return inner;
  }
};

}  // namespace preload
