#pragma once

// MPI's predefined operators, as folds over packed elements.

#include <mpi.h>

#include <kohort/core/fold.hpp>
#include <kohort/core/signature.hpp>

namespace preload {

/// A reduction without its types, and what ranks compare of it.
struct Fold {
  kohort::detail::FoldFunction function = nullptr;
  kohort::detail::TypeKind type = kohort::detail::TypeKind::other;
  kohort::detail::ReductionKind kind = kohort::detail::ReductionKind::user;

  [[nodiscard]] kohort::detail::Signature signature(kohort::Collective collective, std::size_t element_bytes) const {
    using kohort::detail::Signature;
    return Signature()
        .set(Signature::op_code(), collective)
        .set(Signature::type_kind(), type)
        .set(Signature::type_bytes(), element_bytes)
        .set(Signature::reduction(), kind);
  }
};

/// `user` for a program's own operator, and `none` for one that is null or only for one-sided calls.
kohort::detail::ReductionKind kind_of(MPI_Op op);

/// It has no function where MPI does not define the operator on the type, or where Kohort lacks the type.
Fold predefined_fold(MPI_Datatype type, std::size_t bytes, kohort::detail::ReductionKind kind);

}  // namespace preload
