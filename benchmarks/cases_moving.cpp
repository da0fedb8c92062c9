#include "measure.hpp"

using namespace kohort;

// These move bytes, so one type serves for all.
const bool added_moving = bench::add_cases<float, bench::Sum, Barrier, Broadcast, Gather, Scatter, AllGather, AllToAll,
                                           GatherV, ScatterV, AllGatherV, AllToAllV, bench::SendRecv>();
