// The CUDA kernels, behind a C interface that TensorFlow, ctypes and the emulator all share.
//
// A launcher queues work on `stream`, a cudaStream_t of the calling thread's current device. It
// neither allocates nor waits. It returns null, or a message that says why it failed. Buffers are
// device memory, aligned to their elements; `scratch` is aligned to 16 bytes.
#pragma once

#include "common.h"

namespace normcheck {

// Where each scalar of a summary goes. A null pointer leaves that one out.
struct SummaryBuffers {
  void* values[kReductionCount];  // float32 for floats of up to 32 bits, else float64.
  int64_t* nan_count;
  int64_t* inf_count;
};

extern "C" {

// RMSNorm ignores beta.
const char* normcheck_cuda_forward(const Norm* norm, const ForwardBuffers* buffers, void* stream);

const char* normcheck_cuda_backward_scratch(const Norm* norm, int64_t* bytes);
const char* normcheck_cuda_backward(const Norm* norm, const BackwardBuffers* buffers, void* scratch,
                                    void* stream);

int64_t normcheck_cuda_summary_scratch();
const char* normcheck_cuda_summary(const void* x, DType dtype, int64_t count, bool abs,
                                   const SummaryBuffers* buffers, void* scratch, void* stream);
}

}  // namespace normcheck
