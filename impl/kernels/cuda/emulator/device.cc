// The emulated device: its limits, its memory, and the launch of a grid. It runs one launch at a
// time; the caller keeps other threads out.

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "cuda/emulator/block.h"

namespace normcheck::emulator {
namespace {

constexpr unsigned kMostBlocks = 0x7fffffff;
constexpr size_t kSharedBytesWithoutOptIn = 48 << 10;
constexpr int kSharedBytesOfH100 = 227 << 10;

struct Buffer {
  uintptr_t begin, end;
  bool writable;
};

// Few multiprocessors, so that small inputs already make the kernels loop.
int multiprocessors = 4;
int most_shared_bytes = kSharedBytesOfH100;
std::map<const void*, size_t> opted_in;
Random order;

alignas(16) unsigned char shared_memory[kSharedBytesOfH100];
std::vector<Buffer> buffers(1);  // The first is the running block's shared memory.
std::string error;

cudaError_t Refuse(const std::string& reason) {
  error = reason;
  return cudaErrorLaunchFailure;
}

std::string NameOf(const void* kernel) {
  Dl_info info;
  return dladdr(kernel, &info) && info.dli_sname ? info.dli_sname : "a kernel";
}

// Appends each new pair of kernel and block size to a file, to show which paths a run has reached.
void LogLaunch(const void* kernel, unsigned threads) {
  static std::set<std::pair<const void*, unsigned>> logged;
  const char* path = std::getenv("NORMCHECK_EMULATOR_LOG");
  if (!path || !logged.insert({kernel, threads}).second) return;
  if (std::FILE* log = std::fopen(path, "a")) {
    std::fprintf(log, "%s %u\n", NameOf(kernel).c_str(), threads);
    std::fclose(log);
  }
}

}  // namespace

cudaError_t AllowSharedBytes(const void* kernel, int bytes) {
  if (bytes > most_shared_bytes) return Refuse("a kernel asks for more shared memory than exists");
  opted_in[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t Run(const Kernel& kernel, dim3 grid, dim3 block, size_t shared_bytes) {
  using std::to_string;
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1) {
    return Refuse("only grids and blocks of one dimension are emulated");
  }
  if (block.x < 1 || block.x > kMostThreads) {
    return Refuse("a block has 1 to 1024 threads, not " + to_string(block.x));
  }
  if (grid.x < 1 || grid.x > kMostBlocks) {
    return Refuse("a grid has 1 to 2^31 - 1 blocks, not " + to_string(grid.x));
  }
  const auto opt_in = opted_in.find(kernel.address);
  const size_t allowed = opt_in == opted_in.end() ? kSharedBytesWithoutOptIn : opt_in->second;
  if (shared_bytes > allowed) {
    return Refuse("this kernel may have " + to_string(allowed) + " bytes of shared memory, not " +
                  to_string(shared_bytes));
  }
  LogLaunch(kernel.address, block.x);

  gridDim = grid;
  blockDim = block;
  const auto start = reinterpret_cast<uintptr_t>(shared_memory);
  buffers[0] = {start, start + shared_bytes, true};
  // A stride that shares no factor with the count visits every block once.
  uint64_t stride = order() % grid.x + 1, index = order() % grid.x;
  while (std::gcd(stride, uint64_t{grid.x}) != 1) ++stride;
  for (unsigned k = 0; k < grid.x; ++k, index = (index + stride) % grid.x) {
    blockIdx.x = index;
    std::memset(shared_memory, 0xff, shared_bytes);  // NaN in every float type.
    if (const std::string fault = RunBlock(kernel, order); !fault.empty()) {
      return Refuse("in " + NameOf(kernel.address) + ", block " + to_string(index) + ", " + fault);
    }
  }
  return cudaSuccess;
}

extern "C" {

// Returns false if no GPU has such limits. The order of threads and blocks follows from `seed`.
bool normcheck_emulator_configure(int multiprocessor_count, int shared_bytes, unsigned seed) {
  if (multiprocessor_count < 1 || shared_bytes < static_cast<int>(kSharedBytesWithoutOptIn) ||
      shared_bytes > kSharedBytesOfH100) {
    return false;
  }
  multiprocessors = multiprocessor_count;
  most_shared_bytes = shared_bytes;
  opted_in.clear();
  order.seed(seed + 1);
  return true;
}

// Device memory is whatever host memory has been mapped, to the byte.
void normcheck_emulator_map(const void* start, int64_t bytes, bool writable) {
  const auto begin = reinterpret_cast<uintptr_t>(start);
  buffers.push_back({begin, begin + bytes, writable});
}

void normcheck_emulator_unmap_all() { buffers.resize(1); }
}

}  // namespace normcheck::emulator

using namespace normcheck::emulator;

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaSuccess ? "no error" : error.c_str();
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? multiprocessors : most_shared_bytes;
  return cudaSuccess;
}

void* normcheck::cuda::SharedMemoryStart() { return shared_memory; }

void normcheck::cuda::CheckAccess(const void* address, size_t bytes, size_t alignment,
                                  bool writes) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  const char* verb = writes ? "write" : "read";
  if (begin & (alignment - 1)) Fault("misaligned %s of %zu bytes at %p", verb, bytes, address);
  bool read_only = false;
  for (const Buffer& buffer : buffers) {
    if (begin < buffer.begin || begin + bytes > buffer.end) continue;
    if (buffer.writable || !writes) return;
    read_only = true;
  }
  Fault("%s of %zu bytes at %p, %s", verb, bytes, address,
        read_only ? "in a read-only buffer" : "outside every buffer");
}
