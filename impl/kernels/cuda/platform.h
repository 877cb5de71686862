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

// Early versions of CUDA 12 launch no kernel through its own type of pointer.
template <class Kernel>
const void* Launchable(Kernel* kernel) {
  return reinterpret_cast<const void*>(kernel);
}

__device__ __forceinline__ void* SharedMemoryStart() {
  extern __shared__ uint4 shared_memory[];
  return shared_memory;
}

__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

#if __CUDA_ARCH__ >= 900
constexpr bool kHasBulkPrefetch = true;
#else
constexpr bool kHasBulkPrefetch = false;
#endif

// Of whole, aligned vectors. Unlike many plain prefetches, it holds up no load that follows it.
__device__ __forceinline__ void BulkPrefetchToL2(const void* address, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
               :
               : "l"(__cvta_generic_to_global(address)), "r"(bytes));
#endif
}

// nvcc may split a plain assignment into four stores, each of which visits every sector.
__device__ __forceinline__ void StoreWhole(uint4* global, uint4 value) { __stwb(global, value); }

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
