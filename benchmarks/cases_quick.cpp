#include "measure.hpp"

const bool added_quick = bench::add_cases<float, bench::Sum, kohort::AllReduce>();
