#include "viewer-export/export/output.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "collector/format/file.h"
#include "viewer-export/read/error.h"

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

class ToFile : public Output {
 public:
  explicit ToFile(const std::string& path)
      : path_(path),
        temporary_(fmt::format("{}.{:08x}.tmp", path, std::random_device()())),
        file_(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
    if (!file_) Fail(path_);
  }
  ~ToFile() override {
    if (!finished_) unlink(temporary_.c_str());
  }

  void Finish() override {
    Output::Finish();
    // A network file system may report a full disk only at the close.
    finished_ = close(file_.Release()) == 0 && std::rename(temporary_.c_str(), path_.c_str()) == 0;
    if (!finished_) Fail(path_);
  }

 private:
  void Write(std::string_view bytes) override { WriteAll(file_.Get(), bytes, path_); }

  std::string path_, temporary_;
  format::File file_;
  bool finished_ = false;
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

std::unique_ptr<Output> StringOutput(std::string& text) { return std::make_unique<ToString>(text); }

}  // namespace gpuprof
