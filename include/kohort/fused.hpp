#pragma once

// The quantized and fused calls, and the collectives that they are made of.

#include <kohort/collectives.hpp>
#include <kohort/fused/add_norm.hpp>
#include <kohort/fused/compressed.hpp>
#include <kohort/fused/experts.hpp>
#include <kohort/fused/linear.hpp>
#include <kohort/fused/local_linear.hpp>
#include <kohort/fused/quantize.hpp>
#include <kohort/fused/quantized.hpp>
#include <kohort/fused/tiles.hpp>
