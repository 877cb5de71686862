// The order for rows that are too wide for the cache. Every row is measured first. The output is
// then written in strips of columns, so that all rows share the parameters of a strip in L1.
#pragma once

#include "cpu/pipeline.h"

namespace normcheck::cpu {

constexpr int64_t kStripColumns = 1024;

template <class T>
class Strips {
 public:
  Strips(int64_t rows, int64_t width) : rows_(rows), width_(width) {}

  // Sets terms[row] for every row. Then calls strip(begin, end, stream) for each strip.
  template <class Pipeline, class Terms, class Strip>
  void Run(const Pipeline& pipeline, Terms* terms, bool stream, const RunTasks& run,
           Strip strip) const {
    const int64_t task_rows = CeilDiv(kTaskElements, width_);
    run(CeilDiv(rows_, task_rows), [&](int64_t task) {
      for (int64_t row = task * task_rows; row < std::min(rows_, (task + 1) * task_rows); ++row) {
        terms[row] = pipeline.Measure(row);
      }
    });
    const int64_t task_columns =
        RoundUp(std::max(CeilDiv(kTaskElements, rows_), width_ / 64), kStripColumns);
    run(CeilDiv(width_, task_columns), [&](int64_t task) {
      const int64_t end = std::min(width_, (task + 1) * task_columns);
      WithStreaming(stream, [&](auto streams) {
        for (int64_t begin = task * task_columns; begin < end; begin += kStripColumns) {
          strip(begin, std::min(end, begin + kStripColumns), streams);
        }
      });
    });
  }

  // The bytes to prefetch ahead: one row on.
  HWY_INLINE int64_t Ahead() const { return width_ * sizeof(T); }

  // Two rows on, which at the foot of a strip is at the head of the next.
  HWY_INLINE int64_t FarAhead(int64_t row) const {
    constexpr int64_t kStripBytes = kStripColumns * sizeof(T);
    return ((row + 2) % rows_ - row) * Ahead() + (row + 2) / rows_ * kStripBytes;
  }

 private:
  const int64_t rows_, width_;
};

}  // namespace normcheck::cpu
