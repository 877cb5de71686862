// The few things that CUDA C++ has no plain function for. The emulator brings its own version of
// each, and nothing else in the kernels or launchers differs between the two.
#pragma once

#ifdef NORMCHECK_EMULATED
#include "cuda/emulator/cuda.h"
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

namespace normcheck::cuda {

__device__ __forceinline__ void* SharedMemoryStart() {
  extern __shared__ uint4 shared_memory[];
  return shared_memory;
}

// Barrier `id`, of 1 to 15, for `threads` threads in whole warps. Unlike bar.sync, this form does
// not assume that the threads of a warp arrive together.
__device__ __forceinline__ void NamedBarrier(int id, int threads) {
  asm volatile("barrier.sync %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

// Hides from the compiler that `value` never changes. It would compute all that follows from the
// value ahead of a loop, and run out of registers to keep it in.
__device__ __forceinline__ uint32_t Opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ __forceinline__ void CheckAccess(const void*, size_t, size_t, bool) {}

}  // namespace normcheck::cuda
#endif

#define NORMCHECK_DEVICE __device__ __forceinline__
