#pragma once

// For a launcher that makes an id and has no Kokkos.

#include <kohort/runtime/unique_id.hpp>
