#include "measure.hpp"

const bool added_other_types = bench::add_main_reductions<double>() && bench::add_main_reductions<std::int32_t>() &&
                               bench::add_main_reductions<std::int64_t>();
