#pragma once

// Everything that needs neither MPI nor JSON. The checker is in <kohort/check.hpp>.

#include <kohort/collectives.hpp>
#include <kohort/fused.hpp>
