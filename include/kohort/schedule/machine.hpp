#pragma once

namespace kohort {

/// A latency-bandwidth model of one kind of link.
struct LinkModel {
  double latency = 0;    ///< Seconds for a step that moves nothing.
  double overhead = 0;   ///< Seconds that a rank spends on each message.
  double bandwidth = 1;  ///< Bytes a second, each way.
};

/// The defaults are a server core and 10 Gbit/s Ethernet. Only ratios matter to a choice of algorithm.
struct MachineModel {
  LinkModel shared{0.5e-6, 0.05e-6, 10e9};
  LinkModel network{15e-6, 3e-6, 1.25e9};  ///< The ranks of a host share its bandwidth.
  double fold_bandwidth = 20e9;            ///< Bytes of messages folded in a second.
};

}  // namespace kohort
