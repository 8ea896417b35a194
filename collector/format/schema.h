// The numbers in trace.proto, for code that cannot link libprotobuf. A unit test compares the two.
#pragma once

#include <concepts>
#include <cstdint>

namespace gpuprof::format {

enum class Kind : uint8_t {
  kNone = 0,
  kRangePush = 1,
  kRangePop = 2,
  kRangeStart = 3,
  kRangeEnd = 4,
  kMark = 5,
  kCallBegin = 6,
  kCallEnd = 7,
  kKernel = 8,
  kMemcpy = 9,
  kMemset = 10,
  kSample = 11,
  kThreadName = 12,
  kThreadAlias = 13,
  kThreadEnd = 14,
  kDevice = 15,
  kStreamName = 16,
  kDeviceAlias = 17,
  kGap = 18,
  kOsCall = 19,
  kBlocked = 20,
  kUnblocked = 21,
  kOperatorBegin = 22,
  kOperatorEnd = 23,
  kTensorAllocate = 24,
  kTensorFree = 25,
  kProcessName = 26,
  kCudaAllocate = 27,
  kCudaFree = 28,
  kCudaRetain = 29,
  kCudaUnmap = 30,
  kContextEnd = 31,
  kTransferStart = 32,
  kTransferEnd = 33,
  kPolls = 34,
  kCaptureBegin = 35,
  kCaptureEnd = 36,
  kRangeHeld = 37,
  kThreadGone = 40,
  kUndefine = 41,
  kNodeCreated = 42,
  kNodeCloned = 43,
  kNodeTransfer = 44,
  kReplayNumbers = 45,
  kGraphRun = 46,
  kStream = 47,
  kEventRecord = 48,
  kEventDestroy = 49,
  kStreamWaitsForEvent = 50,
  kThreadWaitedForEvent = 51,
  kThreadWaitedForStream = 52,
  kThreadWaitedForContext = 53,
  kRequest = 54,
  kLatestCollective = 55,
  kKernelTransfer = 56,
  kThreadStart = 57,
  kPipeUse = 58,
  kAwait = 59,
};

constexpr bool IsGpuOperation(Kind kind) {
  return kind == Kind::kKernel || kind == Kind::kMemcpy || kind == Kind::kMemset ||
         kind == Kind::kGraphRun;
}

// A trace without any of these is left out of the passes that compare ranks.
constexpr bool IsTransfer(Kind kind) {
  return kind == Kind::kTransferStart || kind == Kind::kTransferEnd ||
         kind == Kind::kReplayNumbers || kind == Kind::kKernelTransfer;
}

// The fields of the kinds up to kThreadGone. Later kinds number their own, so that fields never run
// out.
enum class Field : uint8_t {
  kStack = 0,
  kId = 1,
  kDuration = 2,
  kBytes = 3,
  kPayload = 4,
  kSeq = 5,
  kOpId = 6,
  kResult = 7,
  kGraphNode = 8,
  kUnsampled = 9,
  kCount = 10,
  kAddress = 11,
  kPeer = 12,
  kShortest = 13,
  kLongest = 14,
  kTask = 15,
};
inline constexpr unsigned kMaxFields = 16;

enum class DefinitionField : uint8_t { kNeeds = 13, kScope = 14, kKey = 15 };
enum class NodeField : uint8_t { kCall = 1, kBytes = 3, kCounter = 4, kOriginal = 8, kPeer = 12 };
enum class ReplayField : uint8_t { kCall = 1, kCounter = 4, kFirst = 5, kCount = 10 };
enum class SyncField : uint8_t { kCall = 1, kEvent = 8 };
enum class RangeField : uint8_t { kParentTask = 14 };
enum class KernelTransferField : uint8_t { kDelay = 8 };
enum class ThreadField : uint8_t {
  kOffCpu = 1,
  kSwitches = 3,
  kCpu = 4,
  kFolded = 5,
  kWaker = 6,
  kPipe = 7,
  kInferredWaker = 8,
  kPreemptions = 10,
  kWakerTask = 11,
};

template <typename T>
concept AnyField =
    std::same_as<T, Field> || std::same_as<T, DefinitionField> || std::same_as<T, NodeField> ||
    std::same_as<T, ReplayField> || std::same_as<T, SyncField> || std::same_as<T, RangeField> ||
    std::same_as<T, KernelTransferField> || std::same_as<T, ThreadField>;

constexpr uint16_t Bit(AnyField auto field) { return 1U << static_cast<unsigned>(field); }

enum class Ending : uint32_t {
  kUnclean = 0,
  kExit = 1,
  kExec = 2,
  kTimer = 3,
  kLimit = 4,
  kSnapshot = 5
};

enum class Loss : uint32_t {
  kEventsDropped = 0,
  kSamplesDropped = 1,
  kGpuDropped = 2,
  kGpuUntimed = 3,
  kGpuBuffersUnread = 4,
  kNamesTruncated = 5,
  kDiscardedForSize = 6,
};
inline constexpr unsigned kMaxLossReasons = 16;

enum class PayloadType : uint32_t { kNone = 0, kUnsigned = 1, kSigned = 2, kDouble = 3 };

enum class Api : uint32_t {
  kNone = 0,
  kCudaRuntime = 1,
  kCudaDriver = 2,
  kOsRuntime = 3,
  kBlocked = 4,
  kPause = 5,
  kMpi = 6,
  kNccl = 7,
};

enum class Role : uint8_t {
  kOther = 0,
  kLaunch = 1,
  kGraphLaunch = 2,
  kCopy = 3,
  kSet = 4,
  kWait = 5,
  kAllocate = 6,
  kFree = 7,
  kHostLaunch = 8,
};

enum class Direction : uint32_t {
  kUnknown = 0,
  kHostToDevice = 1,
  kDeviceToHost = 2,
  kDeviceToDevice = 3,
  kHostToHost = 4,
  kPeerToPeer = 5,
};

enum class Memory : uint32_t {
  kUnknown = 0,
  kPageable = 1,
  kPinned = 2,
  kDevice = 3,
  kArray = 4,
  kManaged = 5,
};

enum class Scope : uint32_t { kNone = 0, kOperator = 1, kUserRange = 2 };

enum class TransferType : uint32_t {
  kNone = 0,
  kSend = 1,
  kReceive = 2,
  kCollective = 3,
  kSynchronising = 4,
  kPut = 5,
  kGet = 6,
  kFileRead = 7,
  kFileWrite = 8,
  kExclusiveLock = 9,
  kSharedLock = 10,
};
inline constexpr uint64_t kWorldCommunicator = 1;

// The tags of messages that other operations amount to. A program's own are lower.
inline constexpr uint32_t kFirstImpliedTag = 1U << 31;
inline constexpr uint32_t kNeighbourTag = kFirstImpliedTag;
inline constexpr uint32_t kEpochStartTag = kFirstImpliedTag + 1;
inline constexpr uint32_t kEpochEndTag = kFirstImpliedTag + 2;

enum class StreamType : uint32_t { kUnknown = 0, kBlocking = 1, kNonBlocking = 2, kLegacy = 3 };

// In place of a pipe's inode, for all semaphores that processes share.
inline constexpr uint64_t kSharedSemaphore = 1;
// Set in a pipe's inode for its other direction: a writer waits for room, and a reader makes it.
inline constexpr uint64_t kRoomInPipe = uint64_t{1} << 40;
// Set in the inode of one end of a socket pair, which serves as a pipe in both directions.
inline constexpr uint64_t kSocketOfPair = uint64_t{1} << 41;
// Set in a hash that stands for one direction of a connection within the host, or for an eventfd.
inline constexpr uint64_t kConnection = uint64_t{1} << 42;

enum class State : uint8_t {
  kNone = 0,
  kRunning = 1,
  kKernel = 2,
  kGc = 3,
  kGil = 4,
  kGpuWait = 5,
  kComm = 6,
  kBarrier = 7,
  kIo = 8,
  kSleep = 9,
  kLock = 10,
  kChild = 11,
  kRunnable = 12,
  kUnknown = 13,
};

enum class Importer : uint32_t {
  kNone = 0,
  kKineto = 1,
  kNsight = 2,
  kChromeExport = 3,
  kSqliteExport = 4,
};
enum class Library : uint32_t { kNone = 0, kMpi = 1, kTorch = 2, kNccl = 3 };
enum class RankSource : uint32_t { kStated = 0, kFileName = 1, kOrder = 2, kHelper = 3 };

// Addresses of the roots that stand for missing outer frames.
inline constexpr uint64_t kDepthLimitFrame = 0;
inline constexpr uint64_t kUnwindFailedFrame = 1;
// Frames outside this one are those of another thread, which waits for this one's work.
inline constexpr uint64_t kInferredCallersFrame = 2;
// The frame inside this one has no unwind tables, and its caller was inferred.
inline constexpr uint64_t kInferredStepFrame = 3;

enum class FrameTag : uint32_t {
  kProcess = 1,
  kNotices = 2,
  kLosses = 3,
  kAliveAt = 4,
  kWallOffset = 5,
  kEnd = 6,
  kLabels = 7,
  kModules = 8,
  kStacks = 9,
  kShapes = 10,
  kTracks = 11,
  kKeptFrom = 13,
  kKeptPart = 14,
  kMoreIsKept = 15,
  kRemarks = 16,
  kFunctions = 17,
  kDiscarded = 18,
};

enum class ProcessTag : uint32_t {
  kRun = 1,
  kRunIsShared = 2,
  kRank = 3,
  kWorldSize = 4,
  kHost = 5,
  kBootId = 6,
  kPid = 7,
  kParentPid = 8,
  kCommand = 9,
  kStartedAt = 10,
  kWindowStart = 11,
  kWallOffset = 12,
  kSources = 13,
  kSampleHz = 14,
  kVersion = 15,
  kToken = 16,
  kSpoolPath = 17,
  kRecorder = 18,
  kHasCaptures = 19,
  kKeepLast = 20,
  kLineage = 21,
  kMemberships = 28,
  kAncestors = 29,
  kImporter = 30,
  kSourceFile = 31,
  kRankSource = 32,
  kFirstProgress = 33,
  kLastProgress = 34,
};

enum class MembershipTag : uint32_t {
  kLibrary = 1,
  kGroup = 2,
  kRank = 3,
  kSize = 4,
  kIsUnique = 5,
  kGivesRank = 6,
  kIsSpawned = 7,
};

enum class LabelTag : uint32_t {
  kName = 1,
  kDomain = 2,
  kColor = 3,
  kCategory = 4,
  kCategoryName = 5,
  kPayloadType = 6,
  kApi = 7,
  kRole = 8,
  kKernel = 9,
  kCaptured = 10,
  kDevice = 11,
  kContext = 12,
  kStream = 13,
  kGridX = 14,
  kGridY = 15,
  kGridZ = 16,
  kBlockX = 17,
  kBlockY = 18,
  kBlockZ = 19,
  kRegisters = 20,
  kStaticSharedBytes = 21,
  kDynamicSharedBytes = 22,
  kDirection = 23,
  kSourceMemory = 24,
  kTargetMemory = 25,
  kSourceDevice = 26,
  kTargetDevice = 27,
  kMemoryBytes = 28,
  kMultiprocessors = 29,
  kComputeMajor = 30,
  kComputeMinor = 31,
  kScope = 32,
  kInputShapes = 33,
  kDeviceType = 34,
  kTransfer = 35,
  kCommunicator = 36,
  kCommunicatorSize = 37,
  kBlocking = 38,
  kUuid = 39,
  kGpuInstance = 40,
  kComputeInstance = 41,
  kStreamType = 42,
  kUnnumbered = 43,
  kState = 44,
  kPeerIsMember = 51,
};

enum class ModuleTag : uint32_t {
  kPath = 1,
  kBuildId = 2,
  kFileSize = 3,
  kModifiedAt = 4,
  kIsProfiler = 5,
  kFunction = 6,
};

enum class FunctionsTag : uint32_t { kModule = 1, kStart = 2, kSize = 3, kName = 4 };
enum class EndTag : uint32_t { kReason = 1, kTime = 2 };
enum class LossTag : uint32_t { kReason = 1, kCount = 2 };
enum class StacksTag : uint32_t { kParentDistance = 1, kModule = 2, kAddress = 3 };
enum class ShapesTag : uint32_t { kKind = 1, kLabel = 2, kFields = 3 };
enum class TrackTag : uint32_t { kTid = 1, kShape = 2, kTimeDelta = 3, kColumns = 4 };
enum class ColumnTag : uint32_t { kField = 1, kValues = 2, kDeltas = 3 };

}  // namespace gpuprof::format
