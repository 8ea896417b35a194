// Each message has one list of its fields, which serves both parsing and encoding.
#include "viewer-export/input/gprof/messages.h"

#include <protozero/pbf_writer.hpp>

#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {
namespace {

using protozero::pbf_writer;

static_assert(kMaxNameBytes == format::kMaxNameBytes);
static_assert(StackTable::kMaxDepth == format::kMaxStackDepth);

template <typename T, typename Message>
concept Is = std::same_as<std::remove_const_t<T>, Message>;

// The tag of a number that is not a varint.
enum class Fixed32Tag : uint32_t {};

void ListFields(Is<Label> auto& label, auto visit) {
  using enum format::LabelTag;
  visit(kName, label.name);
  visit(kDomain, label.domain);
  visit(Fixed32Tag{Raw(kColor)}, label.color);
  visit(kCategory, label.category);
  visit(kCategoryName, label.category_name);
  visit(kPayloadType, label.payload_type);
  visit(kApi, label.api);
  visit(kRole, label.role);
  visit(kKernel, label.kernel);
  visit(kCaptured, label.captured);
  visit(kDevice, label.device);
  visit(kContext, label.context);
  visit(kStream, label.stream);
  visit(kGridX, label.grid[0]);
  visit(kGridY, label.grid[1]);
  visit(kGridZ, label.grid[2]);
  visit(kBlockX, label.block[0]);
  visit(kBlockY, label.block[1]);
  visit(kBlockZ, label.block[2]);
  visit(kRegisters, label.registers);
  visit(kStaticSharedBytes, label.static_shared_bytes);
  visit(kDynamicSharedBytes, label.dynamic_shared_bytes);
  visit(kDirection, label.direction);
  visit(kSourceMemory, label.source_memory);
  visit(kTargetMemory, label.target_memory);
  visit(kSourceDevice, label.source_device);
  visit(kTargetDevice, label.target_device);
  visit(kScope, label.scope);
  visit(kInputShapes, label.input_shapes);
  visit(kDeviceType, label.device_type);
  visit(kTransfer, label.transfer);
  visit(kCommunicator, label.communicator);
  visit(kCommunicatorSize, label.communicator_size);
  visit(kBlocking, label.blocking);
  visit(kUnnumbered, label.unnumbered);
  visit(kPeerIsMember, label.peer_is_member);
  visit(kUuid, label.uuid);
  visit(kGpuInstance, label.gpu_instance);
  visit(kComputeInstance, label.compute_instance);
  visit(kStreamType, label.stream_type);
  visit(kState, label.state);
}

void ListFields(Is<Module> auto& module, auto visit) {
  using enum format::ModuleTag;
  visit(kPath, module.path);
  visit(kBuildId, module.build_id);
  visit(kFileSize, module.file_size);
  visit(kModifiedAt, module.modified_at);
  visit(kIsProfiler, module.is_profiler);
  visit(kFunction, module.function);
}

void ListFields(Is<format::Membership> auto& membership, auto visit) {
  using enum format::MembershipTag;
  visit(kLibrary, membership.library);
  visit(kGroup, membership.group);
  visit(kRank, membership.rank);
  visit(kSize, membership.size);
  visit(kIsUnique, membership.is_unique);
  visit(kGivesRank, membership.gives_rank);
  visit(kIsSpawned, membership.is_spawned);
}

// The command, the token and the lists have encodings of their own.
void ListFields(Is<Process> auto& process, auto visit) {
  using enum format::ProcessTag;
  visit(kRun, process.run);
  visit(kRunIsShared, process.run_is_shared);
  visit(kRank, process.rank);
  visit(kWorldSize, process.world_size);
  visit(kHost, process.host);
  visit(kBootId, process.boot_id);
  visit(kPid, process.pid);
  visit(kParentPid, process.parent_pid);
  visit(kStartedAt, process.started_at);
  visit(kWindowStart, process.window_start);
  visit(kWallOffset, process.wall_offset);
  visit(kSpoolPath, process.spool_path);
  visit(kRecorder, process.recorder);
  visit(kHasCaptures, process.has_captures);
  visit(kKeepLast, process.keep_last);
  visit(kLineage, process.lineage);
  visit(kImporter, process.importer);
  visit(kSourceFile, process.source_file);
  visit(kRankSource, process.rank_source);
  visit(kFirstProgress, process.first_progress);
  visit(kLastProgress, process.last_progress);
}

template <typename T>
void Take(const WireField& field, T& member) {
  if constexpr (requires { member.emplace(); }) {
    Take(field, member.emplace());
  } else if constexpr (std::is_class_v<T>) {
    member = T(field.Text());
  } else if constexpr (std::is_signed_v<T>) {
    member = field.Signed();
  } else {
    member = static_cast<T>(field.number);
  }
}

template <typename T>
void Put(pbf_writer& writer, uint32_t tag, const T& member) {
  if constexpr (requires { member.has_value(); }) {
    if (member) Put(writer, tag, *member);
  } else if constexpr (std::is_same_v<T, Name>) {
    Put(writer, tag, member.View());
  } else if constexpr (std::is_class_v<T>) {
    const std::string_view text = std::string_view(member).substr(0, kMaxNameBytes);
    writer.add_bytes(tag, text.data(), text.size());
  } else if constexpr (std::is_signed_v<T>) {
    writer.add_sint64(tag, member);
  } else {
    writer.add_uint64(tag, static_cast<uint64_t>(member));
  }
}

template <typename Message>
Message Parse(std::string_view bytes) {
  Message message;
  ForEachField<uint32_t>(bytes, [&](uint32_t found, const WireField& field) {
    ListFields(message, [&](auto tag, auto& member) {
      if (Raw(tag) == found) Take(field, member);
    });
  });
  return message;
}

std::string EncodeFields(const auto& message) {
  std::string bytes;
  pbf_writer writer(bytes);
  ListFields(message, [&]<typename T>(auto tag, const T& member) {
    if (member == T{}) return;
    if constexpr (std::is_same_v<decltype(tag), Fixed32Tag>) {
      writer.add_fixed32(Raw(tag), *member);
    } else {
      Put(writer, Raw(tag), member);
    }
  });
  return bytes;
}

void AddCommandWord(Process& process, std::string_view word) {
  if (process.command.empty()) {
    process.program = word.substr(word.rfind('/') + 1);
  } else if (process.command.size() < kMaxNameBytes) {
    process.command += ' ';
  } else {
    return;
  }
  process.command += word;
}

}  // namespace

Label ParseLabel(std::string_view message) { return Parse<Label>(message); }
Module ParseModule(std::string_view message) { return Parse<Module>(message); }

Process ParseProcess(std::string_view message) {
  auto process = Parse<Process>(message);
  ForEachField<format::ProcessTag>(message, [&](format::ProcessTag tag, const WireField& field) {
    if (tag == format::ProcessTag::kCommand) AddCommandWord(process, field.Text());
    if (tag == format::ProcessTag::kToken) process.token = field.number;
    if (tag == format::ProcessTag::kAncestors && process.ancestors.size() < format::kMaxAncestors) {
      process.ancestors.push_back(static_cast<Pid>(field.number));
    }
    if (tag == format::ProcessTag::kMemberships &&
        process.memberships.size() < format::kMaxMemberships) {
      const auto membership = Parse<format::Membership>(field.bytes);
      if (membership.rank < membership.size) process.memberships.push_back(membership);
    }
  });
  return process;
}

std::string Encode(const Label& label) { return EncodeFields(label); }
std::string Encode(const Module& module) { return EncodeFields(module); }

std::string Encode(const Process& process) {
  std::string bytes = EncodeFields(process);
  pbf_writer writer(bytes);
  // The first word gives the program's name. The reader joins the rest to it again.
  const std::string_view command = process.command;
  const size_t program = command.find(process.program + ' ');
  const size_t end = program == command.npos ? command.size() : program + process.program.size();
  Put(writer, Raw(format::ProcessTag::kCommand), command.substr(0, end));
  if (end < command.size()) Put(writer, Raw(format::ProcessTag::kCommand), command.substr(end + 1));
  if (process.token != 0) writer.add_fixed64(Raw(format::ProcessTag::kToken), process.token);
  for (const Pid pid : process.ancestors) Put(writer, Raw(format::ProcessTag::kAncestors), pid);
  for (const format::Membership& membership : process.memberships) {
    Put(writer, Raw(format::ProcessTag::kMemberships), EncodeFields(membership));
  }
  return bytes;
}

}  // namespace gpuprof
