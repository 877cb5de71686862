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

  // The bytes from `row` to the one so many steps on. Past the last row, the next strip begins.
  HWY_INLINE int64_t Ahead(int64_t row, int64_t steps) const {
    const int64_t rows_on = (row + steps) % rows_ - row, strips_on = (row + steps) / rows_;
    return (rows_on * width_ + strips_on * kStripColumns) * static_cast<int64_t>(sizeof(T));
  }

 private:
  const int64_t rows_, width_;
};

}  // namespace normcheck::cpu
