#pragma once

// Communicators, collectives and messages. <kohort/fused.hpp> adds the quantized and fused calls.

#include <kohort/collective/all_gather.hpp>
#include <kohort/collective/all_reduce.hpp>
#include <kohort/collective/all_to_all.hpp>
#include <kohort/collective/barrier.hpp>
#include <kohort/collective/batch.hpp>
#include <kohort/collective/broadcast.hpp>
#include <kohort/collective/explain.hpp>
#include <kohort/collective/gather.hpp>
#include <kohort/collective/league_loops.hpp>
#include <kohort/collective/parallel_reduce.hpp>
#include <kohort/collective/point_to_point.hpp>
#include <kohort/collective/reduce.hpp>
#include <kohort/collective/reduce_scatter.hpp>
#include <kohort/collective/scan.hpp>
#include <kohort/collective/scatter.hpp>
#include <kohort/collective/temporaries.hpp>
#include <kohort/communicator/connect.hpp>
#include <kohort/communicator/spawn.hpp>
#include <kohort/pattern/ghosts.hpp>
#include <kohort/pattern/grid_halo.hpp>
#include <kohort/pattern/index_halo.hpp>
#include <kohort/pattern/migrate.hpp>
