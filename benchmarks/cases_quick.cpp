#include "measure.hpp"

const bool added = bench::add_cases<float, bench::Sum, kohort::AllReduce>();
