// Runs a kernel's tasks on TensorFlow's intra-op pool, and on the calling thread too.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "cpu/kernels.h"
#include "tensorflow/core/framework/device_base.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"

namespace normcheck {

using NormMode = tensorflow::port::ScopedFlushDenormal;

// The pool's threads flush subnormals and the caller's may not, so each thread sets a `Mode`.
template <class Mode>
cpu::RunTasks OnThreadPool(const tensorflow::DeviceBase* device) {
  const auto* pool = device->tensorflow_cpu_worker_threads();
  return [pool](int64_t count, const cpu::Task& task) {
    const int64_t helpers = std::min<int64_t>(count, pool->num_threads) - 1;
    if (helpers <= 0) {
      Mode mode;
      for (int64_t k = 0; k < count; ++k) task(k);
      return;
    }
    // The caller waits for tasks, not for helpers. One that wakes late finds nothing to take,
    // and touches only these counters, which it co-owns.
    struct Progress {
      std::atomic<int64_t> taken{0}, done{0};
    };
    const auto progress = std::make_shared<Progress>();
    const auto work = [progress, count, task = &task] {
      Mode mode;
      for (int64_t k; (k = progress->taken.fetch_add(1, std::memory_order_relaxed)) < count;) {
        (*task)(k);
        progress->done.fetch_add(1, std::memory_order_release);
      }
    };
    for (int64_t k = 0; k < helpers; ++k) pool->workers->Schedule(work);
    work();
    while (progress->done.load(std::memory_order_acquire) < count) std::this_thread::yield();
  };
}

}  // namespace normcheck
