// As much of CUDA as the kernels and launchers use, for a host compiler. Each CUDA thread is a
// fiber that runs until it meets a barrier or a shuffle. What CUDA leaves undefined is an error.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cuda/emulator/half.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

// Kernels read memory of any type through these, which nvcc allows and a host compiler must be
// told to, with -fno-strict-aliasing.
struct uint2 { uint32_t x, y; };
struct uint4 { uint32_t x, y, z, w; };

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

using std::fabs, std::fma, std::fmax, std::fmin, std::ldexp, std::sqrt;
inline double rsqrt(double x) { return 1 / std::sqrt(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto byte = [&](int k) { return (bytes >> 8 * (selector >> 4 * k & 7) & 0xff) << 8 * k; };
  return static_cast<uint32_t>(byte(0) | byte(1) | byte(2) | byte(3));
}

// The line tells two barriers apart.
void __syncthreads(int line = __builtin_LINE());
unsigned long long __shfl_xor_sync(unsigned mask, unsigned long long value, int lane_mask);

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct EmulatedStream*;

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);

namespace normcheck::emulator {

struct Kernel {
  const void* address;
  void (*call)(const void* address, const void* arguments);
  const void* arguments;
};

cudaError_t AllowSharedBytes(const void* kernel, int bytes);
cudaError_t Run(const Kernel& kernel, dim3 grid, dim3 block, size_t shared_bytes);

}  // namespace normcheck::emulator

template <class Arguments>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Arguments), cudaFuncAttribute, int bytes) {
  return normcheck::emulator::AllowSharedBytes(reinterpret_cast<const void*>(kernel), bytes);
}

// Returns when the kernel has finished, with any fault that it met.
template <class Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  static_assert(sizeof(Arguments) <= 4096, "CUDA passes at most 4 KiB of arguments");
  const auto call = [](const void* address, const void* values) {
    const auto typed = reinterpret_cast<void (*)(Arguments)>(const_cast<void*>(address));
    typed(*static_cast<const Arguments*>(values));
  };
  return normcheck::emulator::Run({reinterpret_cast<const void*>(kernel), call, arguments[0]}, grid,
                                  block, shared_bytes);
}

// What cuda/platform.h defines on a GPU.
namespace normcheck::cuda {

template <class Kernel>
Kernel* Launchable(Kernel* kernel) {
  return kernel;
}

void* SharedMemoryStart();
void CheckAccess(const void* address, size_t bytes, size_t alignment, bool writes);
inline void PrefetchToL2(const void* address) { CheckAccess(address, 1, 1, false); }
constexpr bool kHasBulkPrefetch = true;
inline void BulkPrefetchToL2(const void* address, uint32_t bytes) {
  CheckAccess(address, bytes, 16, false);
  CheckAccess(static_cast<const char*>(address) + bytes, 0, 16, false);
}
inline void StoreWhole(uint4* global, uint4 value) { *global = value; }
inline uint32_t Opaque(uint32_t value) { return value; }

}  // namespace normcheck::cuda
