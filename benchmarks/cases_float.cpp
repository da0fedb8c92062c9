#include "measure.hpp"

const bool added_float = bench::add_reductions<float, bench::Sum, bench::Prod, bench::Min, bench::Max>();
