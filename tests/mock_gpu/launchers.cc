// The linker puts these around the emulated launchers. A kernel may then touch the memory of the
// current device alone: a pointer to the host or to another device fails its launch.

#include <mutex>

#include "cuda/launchers.h"
#include "driver.h"

namespace normcheck {

extern "C" {
void normcheck_emulator_map(const void* start, int64_t bytes, bool writable);
void normcheck_emulator_unmap_all();
decltype(normcheck_cuda_forward) __real_normcheck_cuda_forward;
decltype(normcheck_cuda_backward) __real_normcheck_cuda_backward;
decltype(normcheck_cuda_summary) __real_normcheck_cuda_summary;
}

namespace {

std::mutex mutex;  // The emulator runs one launch at a time.

template <class Launcher, class... Arguments>
const char* Launch(Launcher launcher, void* stream, Arguments... arguments) {
  if (!mock_is_current(stream)) return "the stream belongs to another device";
  const std::lock_guard lock(mutex);
  normcheck_emulator_unmap_all();
  mock_for_each_allocation(normcheck_emulator_map);
  return launcher(arguments..., stream);
}

}  // namespace

extern "C" {

const char* __wrap_normcheck_cuda_forward(const Norm* norm, const ForwardBuffers* buffers,
                                          void* stream) {
  return Launch(__real_normcheck_cuda_forward, stream, norm, buffers);
}

const char* __wrap_normcheck_cuda_backward(const Norm* norm, const BackwardBuffers* buffers,
                                           void* scratch, void* stream) {
  return Launch(__real_normcheck_cuda_backward, stream, norm, buffers, scratch);
}

const char* __wrap_normcheck_cuda_summary(const void* x, DType dtype, int64_t count, bool abs,
                                          const SummaryBuffers* buffers, void* scratch,
                                          void* stream) {
  return Launch(__real_normcheck_cuda_summary, stream, x, dtype, count, abs, buffers, scratch);
}
}

}  // namespace normcheck
