#include "capture.hpp"

#include <algorithm>

#include "errors.hpp"

namespace kohort::emulator {

void Graph::replay(Queue& queue, const void* stream) const {
  std::vector<std::shared_ptr<Queue>> queues{queue.shared_from_this()};
  while (queues.size() < branches) queues.emplace_back(std::make_shared<Queue>(stream))->push_wait(queue.end());
  std::vector<Marker> finished;
  finished.reserve(nodes.size());
  for (const Node& node : nodes) {
    Queue& branch = *queues[node.branch];
    for (const std::size_t earlier : node.dependencies) {
      if (nodes[earlier].branch != node.branch) branch.push_wait(finished[earlier]);
    }
    branch.push(node.work);
    finished.push_back(branch.end());
  }
  for (std::size_t branch = 1; branch < branches; ++branch) {
    queue.push_wait(queues[branch]->end());
    queues[branch]->close();
  }
}

void CapturePoint::append(Work work) {
  require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
  std::vector<Graph::Node>& nodes = capture->graph.nodes;
  nodes.push_back({std::move(work), dependencies, branch});
  dependencies = {nodes.size() - 1};
}

bool CapturePoint::follows_all() const {
  const std::vector<Graph::Node>& nodes = capture->graph.nodes;
  // The graph has no cycle, so it is enough that something follows each node.
  std::vector<char> followed(nodes.size());
  for (const std::size_t node : dependencies) followed[node] = 1;
  for (const Graph::Node& later : nodes) {
    for (const std::size_t node : later.dependencies) followed[node] = 1;
  }
  return std::ranges::count(followed, 0) == 0;
}

void CapturePoint::spoil(cudaError_t code) const {
  capture->invalidated = true;
  throw Failure{code};
}

}  // namespace kohort::emulator
