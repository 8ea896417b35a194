// Stream capture and graphs. A launched graph runs its nodes one after another on its stream.
#include <algorithm>
#include <set>

#include "tests/standin/driver/driver.h"

struct CUgraphExec_st {
  std::vector<gpuprof::standin::driver::Work> work;
};

namespace gpuprof::standin {
namespace {

using driver::Lock;
using driver::Resolve;
using driver::Work;

std::atomic<uint32_t> next_graph_id = 1;

std::set<CUgraph>& Captures() {
  static auto& captures = *new std::set<CUgraph>;
  return captures;
}

CUgraphNode Append(CUgraph graph, const Work& work, std::vector<CUgraphNode> dependencies) {
  Require(graph != nullptr);
  graph->nodes.push_back(
      std::make_unique<CUgraphNode_st>(graph->nodes.size(), work, std::move(dependencies)));
  return graph->nodes.back().get();
}

template <typename Parameters>
void AddNode(const Parameters& p, const Work& work) {
  *p.phGraphNode = Append(p.hGraph, work, {p.dependencies, p.dependencies + p.numDependencies});
}

// The graph's work, with each node after those it depends on.
std::vector<Work> Schedule(CUgraph graph) {
  Require(graph != nullptr);
  const uint32_t id = next_graph_id++;
  std::vector<Work> schedule;
  std::vector<bool> placed(graph->nodes.size());
  while (schedule.size() < graph->nodes.size()) {
    const size_t before = schedule.size();
    for (const auto& node : graph->nodes) {
      const auto is_placed = [&](CUgraphNode other) -> bool { return placed.at(other->id); };
      if (placed[node->id] || !std::ranges::all_of(node->dependencies, is_placed)) continue;
      placed[node->id] = true;
      auto& operation = schedule.emplace_back(node->work).operation;
      if (!operation) continue;
      operation->graph = id;
      operation->graph_node = uint64_t{id} << 32 | node->id;
    }
    Require(schedule.size() > before);  // Otherwise there is a cycle.
  }
  return schedule;
}

CUstreamCaptureStatus Status(CUstream stream) {
  if (stream->capture == nullptr) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                      : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

bool AnyStreamIsCapturing() {
  const auto lock = Lock();
  return !Captures().empty();
}

namespace driver {

// The order of capture satisfies every dependency between the captured streams.
void Capture(CUgraph graph, const Work& work) {
  Require(!graph->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  std::vector<CUgraphNode> previous;
  if (!graph->nodes.empty()) previous.push_back(graph->nodes.back().get());
  Append(graph, work, previous);
}

void ForbidDuringCapture(CUstream stream) {
  if (stream->capture == nullptr) return;
  stream->capture->invalidated = true;
  throw Failure{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED};
}

void ForbidDuringCapture(CUcontext context) {
  for (CUgraph graph : Captures()) {
    CUstream origin = graph->capturing_streams.front();
    if (origin->context == context) ForbidDuringCapture(origin);
  }
}

}  // namespace driver

namespace api {

void cuStreamBeginCapture_v2(const cuStreamBeginCapture_v2_params& p) {
  CUstream stream = Resolve(p.hStream);
  const auto lock = Lock();
  Require(stream != stream->context->null_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  Require(stream->capture == nullptr, CUDA_ERROR_ILLEGAL_STATE);
  stream->capture = new CUgraph_st{.id = next_graph_id++, .capturing_streams = {stream}};
  Captures().insert(stream->capture);
}

void cuStreamEndCapture(const cuStreamEndCapture_params& p) {
  CUstream stream = Resolve(p.hStream);
  const auto lock = Lock();
  CUgraph graph = stream->capture;
  Require(graph != nullptr && graph->capturing_streams.front() == stream, CUDA_ERROR_ILLEGAL_STATE);
  for (CUstream member : graph->capturing_streams) member->capture = nullptr;
  graph->capturing_streams.clear();
  Captures().erase(graph);
  *p.phGraph = graph->invalidated ? nullptr : graph;
  Require(!graph->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void cuStreamIsCapturing(const cuStreamIsCapturing_params& p) {
  CUstream stream = Resolve(p.hStream);
  const auto lock = Lock();
  *p.captureStatus = Status(stream);
}

void cuStreamGetCaptureInfo_v3(const cuStreamGetCaptureInfo_v3_params& p) {
  CUstream stream = Resolve(p.hStream);
  const auto lock = Lock();
  *p.captureStatus_out = Status(stream);
  if (stream->capture == nullptr) return;
  if (p.id_out != nullptr) *p.id_out = stream->capture->id;
  if (p.graph_out != nullptr) *p.graph_out = stream->capture;
  if (p.numDependencies_out != nullptr) *p.numDependencies_out = 0;
}

void cuGraphCreate(const cuGraphCreate_params& p) { *p.phGraph = new CUgraph_st{next_graph_id++}; }

// The emptied shell stays, because a captured event may still point to it.
void cuGraphDestroy(const cuGraphDestroy_params& p) {
  Require(p.hGraph != nullptr);
  p.hGraph->nodes.clear();
}

void cuGraphAddKernelNode_v2(const cuGraphAddKernelNode_v2_params& p) {
  const CUDA_KERNEL_NODE_PARAMS& node = *p.nodeParams;
  AddNode(
      p, driver::KernelWork(node.func, {node.gridDimX, node.gridDimY, node.gridDimZ},
                            {node.blockDimX, node.blockDimY, node.blockDimZ}, node.sharedMemBytes));
}

void cuGraphAddMemcpyNode(const cuGraphAddMemcpyNode_params& p) {
  AddNode(p, driver::CopyWork(*p.copyParams));
}

void cuGraphAddMemsetNode(const cuGraphAddMemsetNode_params& p) {
  AddNode(p, driver::MemsetWork(*p.memsetParams));
}

void cuGraphAddHostNode(const cuGraphAddHostNode_params& p) {
  AddNode(p, {.host_function = [node = *p.nodeParams] { node.fn(node.userData); }});
}

void cuGraphAddEmptyNode(const cuGraphAddEmptyNode_params& p) { AddNode(p, {}); }

void cuGraphAddDependencies_v2(const cuGraphAddDependencies_v2_params& p) {
  for (size_t i = 0; i < p.numDependencies; ++i) p.to[i]->dependencies.push_back(p.from[i]);
}

void cuGraphGetNodes(const cuGraphGetNodes_params& p) {
  const auto& nodes = p.hGraph->nodes;
  *p.numNodes = p.nodes == nullptr ? nodes.size() : std::min(*p.numNodes, nodes.size());
  for (size_t i = 0; p.nodes != nullptr && i < *p.numNodes; ++i) p.nodes[i] = nodes[i].get();
}

void cuGraphInstantiateWithFlags(const cuGraphInstantiateWithFlags_params& p) {
  *p.phGraphExec = new CUgraphExec_st{Schedule(p.hGraph)};
}

void cuGraphExecUpdate_v2(const cuGraphExecUpdate_v2_params& p) {
  std::vector<Work> schedule = Schedule(p.hGraph);
  const bool same_shape = schedule.size() == p.hGraphExec->work.size();
  *p.resultInfo = {same_shape ? CU_GRAPH_EXEC_UPDATE_SUCCESS
                              : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  Require(same_shape, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  p.hGraphExec->work = std::move(schedule);
}

void cuGraphExecDestroy(const cuGraphExecDestroy_params& p) { delete p.hGraphExec; }

void cuGraphUpload(const cuGraphUpload_params& p) { Resolve(p.hStream); }

void cuGraphLaunch(const cuGraphLaunch_params& p) {
  Require(p.hGraph != nullptr);
  CUstream stream = Resolve(p.hStream);
  for (const Work& work : p.hGraph->work) Submit(stream, work);
}

}  // namespace api
}  // namespace gpuprof::standin
