#include "viewer-export/base/output.h"

#include <fcntl.h>
#include <fmt/core.h>
#define ZLIB_CONST
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "collector/format/file.h"
#include "viewer-export/base/error.h"

namespace gpuprof {
namespace {

[[noreturn]] void Fail(std::string_view target) {
  throw Error(fmt::format("cannot write {}: {}", target, std::strerror(errno)));
}

void WriteAll(int descriptor, std::string_view bytes, std::string_view target) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) Fail(target);
    if (written > 0) bytes.remove_prefix(written);
  }
}

class ToStandardOutput : public Output {
  void Write(std::string_view bytes) override { WriteAll(STDOUT_FILENO, bytes, "the output"); }
};

// Where the file system allows it the file has no name until it is finished, so that nothing is
// left however the process ends. Elsewhere it has a temporary one.
class ToFile : public Output {
 public:
  explicit ToFile(const std::string& path)
      : path_(path),
        temporary_(fmt::format("{}.{:08x}.tmp", path, std::random_device()())),
        file_(open((std::filesystem::path(path).parent_path() / ".").c_str(),
                   O_RDWR | O_TMPFILE | O_CLOEXEC, 0666)) {
    if (file_ && access(LinkInProc().c_str(), F_OK) == 0) return;
    file_ = format::File(open(temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_) Fail(path_);
    has_temporary_name_ = true;
  }
  ~ToFile() override {
    if (has_temporary_name_) unlink(temporary_.c_str());
  }

  void Finish() override {
    Output::Finish();
    // A link cannot replace an earlier file, as a rename does.
    has_temporary_name_ = has_temporary_name_ || linkat(AT_FDCWD, LinkInProc().c_str(), AT_FDCWD,
                                                        temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    // A network file system may report a full disk only at the close.
    if (!has_temporary_name_ || close(file_.Release()) != 0 ||
        std::rename(temporary_.c_str(), path_.c_str()) != 0) {
      Fail(path_);
    }
    has_temporary_name_ = false;
  }

  OpenFile Describe() const { return {file_.Get(), path_}; }

 private:
  void Write(std::string_view bytes) override { WriteAll(file_.Get(), bytes, path_); }
  std::string LinkInProc() const { return fmt::format("/proc/self/fd/{}", file_.Get()); }

  std::string path_, temporary_;
  format::File file_;
  bool has_temporary_name_ = false;
};

class ThroughGzip : public Output {
 public:
  explicit ThroughGzip(std::unique_ptr<Output> target) : target_(std::move(target)) {
    constexpr int kWindowWithGzipHeader = MAX_WBITS + 16, kMemoryLevel = 8;
    if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kWindowWithGzipHeader, kMemoryLevel,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  ~ThroughGzip() override { deflateEnd(&stream_); }

  void Finish() override {
    Output::Finish();
    Compress({}, Z_FINISH);
    target_->Finish();
  }

 private:
  void Write(std::string_view bytes) override { Compress(bytes, Z_NO_FLUSH); }

  void Compress(std::string_view bytes, int flush) {
    std::array<char, 16 << 10> block;
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = bytes.size();
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(block.data());
      stream_.avail_out = block.size();
      deflate(&stream_, flush);  // With a valid stream and room, it cannot fail.
      *target_ << std::string_view(block.data(), block.size() - stream_.avail_out);
    } while (stream_.avail_out == 0);
  }

  std::unique_ptr<Output> target_;
  z_stream stream_{};
};

class ThroughCounter : public Output {
 public:
  ThroughCounter(std::unique_ptr<Output> target, uint64_t& count)
      : target_(std::move(target)), count_(count) {}

  void Finish() override {
    Output::Finish();
    target_->Finish();
  }

 private:
  void Write(std::string_view bytes) override {
    count_ += bytes.size();
    *target_ << bytes;
  }

  std::unique_ptr<Output> target_;
  uint64_t& count_;
};

class ToString : public Output {
 public:
  explicit ToString(std::string& text) : text_(text) {}

 private:
  void Write(std::string_view bytes) override { text_ += bytes; }

  std::string& text_;
};

}  // namespace

std::unique_ptr<Output> StandardOutput() { return std::make_unique<ToStandardOutput>(); }

std::unique_ptr<Output> FileOutput(const std::string& path) {
  return std::make_unique<ToFile>(path);
}

OpenFile FileBehind(const Output& output) { return dynamic_cast<const ToFile&>(output).Describe(); }

std::unique_ptr<Output> GzipOutput(std::unique_ptr<Output> target) {
  return std::make_unique<ThroughGzip>(std::move(target));
}

std::unique_ptr<Output> CountedOutput(std::unique_ptr<Output> target, uint64_t& count) {
  return std::make_unique<ThroughCounter>(std::move(target), count);
}

std::unique_ptr<Output> StringOutput(std::string& text) { return std::make_unique<ToString>(text); }

}  // namespace gpuprof
