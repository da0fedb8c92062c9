#pragma once

// The counts that counts.hpp reads.

#include "../execute/launch.hpp"

namespace kohort::emulator {

void note_launch(const Launch& launch, const void* stream, const Counts& counts);
void note_legacy_stream_use();
void note_device_synchronization();
/// A later stream may get the same address.
void forget_counts(const void* stream);

}  // namespace kohort::emulator
