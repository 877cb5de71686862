// Tiny kernels that each probe one rule of the emulator.

#include "cuda/launch.h"

namespace normcheck::cuda {

using Out = Memory<int>;

extern "C" {

int arrivals;
__global__ void Order(Out out) { (out + arrivals++).Store(blockIdx.x * blockDim.x + threadIdx.x); }
__global__ void Nothing(Out) {}

__global__ void Reverse(Out out) {
  SharedMemory<int>(4 * threadIdx.x).Store(threadIdx.x);
  __syncthreads();
  (out + threadIdx.x).Store(SharedMemory<int>(4 * (blockDim.x - 1 - threadIdx.x)).Load());
}

__global__ void Shuffle(Out out) {
  (out + threadIdx.x).Store(__shfl_xor_sync(0xffu << (threadIdx.x & 24), threadIdx.x, 5));
}

__global__ void ReadsUnwritten(Out out) {
  (out + blockIdx.x).Store(SharedMemory<int>(0).Load());
  SharedMemory<int>(0).Store(7);
}

__global__ void SkipsBarrier(Out) {
  if (threadIdx.x != 40) __syncthreads();
}

__global__ void TwoBarriers(Out) {
  if (threadIdx.x < 32) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void SkipsShuffle(Out) {
  if (threadIdx.x != 3) __shfl_xor_sync(~0u, 0, 1);
}

__global__ void OutsideOwnMask(Out) { __shfl_xor_sync(0xffff, 0, 1); }
__global__ void SourceOutsideMask(Out) { __shfl_xor_sync(1u << threadIdx.x % 32, 0, 1); }
__global__ void WritesBefore(Out out) { (out + -1).Store(0); }
__global__ void WritesPast(Out out) { (out + threadIdx.x + 1).Store(0); }
__global__ void PastShared(Out) { SharedMemory<int>(256).Load(); }
__global__ void MisalignedVector(Out out) { (out + 1).As<uint4>().Load(); }

const char* run(void (*kernel)(Out), int64_t blocks, int threads, int shared_bytes,
                bool opt_in, void* start) {
  arrivals = 0;
  Out out(start);
  if (opt_in) return Launch(kernel, {blocks, threads, shared_bytes}, nullptr, out);
  void* arguments[] = {&out};
  return Message(cudaLaunchKernel(kernel, blocks, threads, arguments, shared_bytes, nullptr));
}

void narrow(const float* values, int count, __half* halves, __nv_bfloat16* bfloats) {
  for (int k = 0; k < count; ++k) {
    halves[k] = __floats2half2_rn(values[k], 0).x;
    bfloats[k] = __floats2bfloat162_rn(0, values[k]).y;
  }
}

void widen(const __half* halves, int count, float* values) {
  for (int k = 0; k < count; ++k) values[k] = __half22float2({halves[k], {}}).x;
}

}  // extern "C"
}  // namespace normcheck::cuda
