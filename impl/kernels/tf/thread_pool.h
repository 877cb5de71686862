// Runs a kernel's tasks on TensorFlow's intra-op pool, and on the calling thread too.
#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "cpu/kernels.h"
#include "tensorflow/core/framework/device_base.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"

namespace normcheck {

using NormMode = tensorflow::port::ScopedFlushDenormal;

// Each worker starts on a range of its own, and then helps with the others. Neighbouring tasks stay
// on one core that way, so what one prefetches past its end is not taken from another core.
class SharedTasks {
 public:
  SharedTasks(int64_t count, int64_t workers, const cpu::Task& task)
      : count_(count), ranges_(workers), task_(&task) {
    for (int64_t k = 0; k < workers; ++k) {
      ranges_[k].next.store(count * k / workers, std::memory_order_relaxed);
      ranges_[k].end = count * (k + 1) / workers;
    }
  }

  // A worker that comes after Wait has returned finds nothing to take, and leaves the task alone.
  void Work(size_t worker) {
    for (size_t k = 0; k < ranges_.size(); ++k) {
      Range& range = ranges_[(worker + k) % ranges_.size()];
      while (range.next.load(std::memory_order_relaxed) < range.end) {
        const int64_t taken = range.next.fetch_add(1, std::memory_order_relaxed);
        if (taken >= range.end) break;
        (*task_)(taken);
        done_.fetch_add(1, std::memory_order_release);
      }
    }
  }

  // For the tasks, not for the workers.
  void Wait() const {
    while (done_.load(std::memory_order_acquire) < count_) std::this_thread::yield();
  }

 private:
  struct alignas(cpu::kLineBytes) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };

  const int64_t count_;
  std::vector<Range> ranges_;
  const cpu::Task* const task_;
  std::atomic<int64_t> done_{0};
};

// The pool's threads flush subnormals and the caller's may not, so each thread sets a `Mode`.
template <class Mode>
cpu::RunTasks OnThreadPool(const tensorflow::DeviceBase* device) {
  const auto* pool = device->tensorflow_cpu_worker_threads();
  return [pool](int64_t count, const cpu::Task& task) {
    const int64_t workers = std::min<int64_t>(count, pool->num_threads);
    if (workers <= 1) {
      Mode mode;
      for (int64_t k = 0; k < count; ++k) task(k);
      return;
    }
    const auto tasks = std::make_shared<SharedTasks>(count, workers, task);
    const auto work_of = [&](int64_t worker) {
      return [tasks, worker] {
        Mode mode;
        tasks->Work(worker);
      };
    };
    for (int64_t worker = 1; worker < workers; ++worker) pool->workers->Schedule(work_of(worker));
    work_of(0)();
    tasks->Wait();
  };
}

}  // namespace normcheck
