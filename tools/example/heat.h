// One rank's strip of a plate that is heated along its top edge.
#pragma once

#include <memory>
#include <vector>

inline constexpr int kWidth = 1024;
inline constexpr int kRows = 512;  // Besides a row above and below, copied from the neighbours.

using Row = std::vector<float>;

class Strip {
 public:
  virtual ~Strip() = default;
  virtual void Relax() = 0;
  virtual Row GetRow(int row) = 0;
  virtual void SetRow(int row, const Row& values) = 0;
};

// Null without a GPU.
std::unique_ptr<Strip> MakeGpuStrip(int rank);
