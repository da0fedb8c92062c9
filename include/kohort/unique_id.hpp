#pragma once

// For a launcher that makes an id and has no Kokkos.

#include <kohort/bootstrap/unique_id.hpp>
