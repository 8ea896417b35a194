// Reads frames with libprotobuf, and so independently of our reader.
#pragma once

#include <gtest/gtest.h>
#include <zstd.h>

#include <string>
#include <string_view>

#include "collector/format/framing.h"
#include "collector/format/trace.pb.h"

namespace gpuprof::test {

inline pb::Frame MessageOf(std::string_view frame) {
  frame.remove_prefix(sizeof(format::FrameHeader));
  std::string message(ZSTD_getFrameContentSize(frame.data(), frame.size()), '\0');
  EXPECT_EQ(ZSTD_decompress(message.data(), message.size(), frame.data(), frame.size()),
            message.size());
  pb::Frame parsed;
  EXPECT_TRUE(parsed.ParseFromString(message));
  return parsed;
}

}  // namespace gpuprof::test
