// Stands in for CUDA's driver and runtime, so that TensorFlow finds GPUs where there are none.
//
// Device memory is host memory, and each call does its work at once. TensorFlow's own kernels do
// nothing. Only what TensorFlow and normcheck call is here; TensorFlow reports any other as missing.

#include <cuda.h>
#include <driver_types.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "driver.h"

namespace {

constexpr size_t kMemoryBytes = size_t{2} << 30;

struct Allocation {
  size_t bytes;
  int device;  // Negative for the host.
  int holders = 1;
};

std::mutex mutex;
std::map<CUdeviceptr, Allocation*> mapped;
size_t used_bytes;
std::atomic<long> copies_to_host;
thread_local CUcontext current;

CUcontext ContextOf(int device) { return reinterpret_cast<CUcontext>(size_t{1} + device); }
int CurrentDevice() { return static_cast<int>(reinterpret_cast<size_t>(current)) - 1; }
void* At(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

template <class Place, class Value>
CUresult Give(Place* place, Value value) {
  *place = (Place)value;
  return CUDA_SUCCESS;
}

CUresult Copy(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}

const std::pair<const CUdeviceptr, Allocation*>* Holding(CUdeviceptr address) {
  const std::lock_guard lock(mutex);
  auto found = mapped.upper_bound(address);
  if (found == mapped.begin()) return nullptr;
  --found;
  return address < found->first + found->second->bytes ? &*found : nullptr;
}

const std::map<int, int> kAttributes = {
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 0x7fffffff},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 163 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 163 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
    {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1400000},
    {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1400000},
    {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20},
    {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
};

}  // namespace

// Each is renamed first, since the headers may declare it with its real parameters.
#define SUCCEEDS(name) SUCCEEDS_AS(name)
#define SUCCEEDS_AS(name)              \
  long succeeds_##name() __asm__(#name); \
  long succeeds_##name() { return 0; }

extern "C" {

long mock_copies_to_host() { return copies_to_host; }

bool mock_is_current(void* stream) { return *static_cast<int*>(stream) == CurrentDevice(); }

void mock_for_each_allocation(void (*visit)(const void*, int64_t, bool)) {
  const std::lock_guard lock(mutex);
  for (const auto& [start, allocation] : mapped) {
    if (allocation->device == CurrentDevice()) visit(At(start), allocation->bytes, true);
  }
}

// Devices and contexts.

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxEnablePeerAccess)
SUCCEEDS(cuCtxSynchronize)
CUresult cuDriverGetVersion(int* version) { return Give(version, 13000); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return Give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return Copy(name, "a mock GPU", 11); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return Give(bytes, kMemoryBytes); }
CUresult cuDeviceCanAccessPeer(int* can, CUdevice, CUdevice) { return Give(can, 1); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* own, CUdevice of) { return Give(own, ContextOf(of)); }
CUresult cuCtxSetCurrent(CUcontext context) { return Give(&current, context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return Give(context, current); }
CUresult cuCtxGetDevice(CUdevice* device) { return Give(device, CurrentDevice()); }
CUresult cuGetErrorName(CUresult, const char** name) { return Give(name, "a mock error"); }
CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuDeviceGetCount(int* count) {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return Give(count, !visible ? 2 : *visible ? 1 : 0);
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  std::snprintf(id, size, "0000:0%d:00.0", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return Give(value, kAttributes.count(attribute) ? kAttributes.at(attribute) : 0);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  return Give(active, 0);
}

// Streams and events. A stream is the number of its device, and an event its time in milliseconds.

SUCCEEDS(cuStreamQuery)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuStreamDestroy)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuEventDestroy)
CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return Give(stream, new int(CurrentDevice()));
}
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) { return Give(status, 0); }
CUresult cuCtxGetStreamPriorityRange(int* least, int* most) { return Give(least, *most = 0); }
CUresult cuEventCreate(CUevent* event, unsigned) { return Give(event, new double); }

CUresult cuEventRecord(CUevent event, CUstream) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return Give((double*)event, std::chrono::duration<double, std::milli>(now).count());
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return Give(milliseconds, *(double*)end - *(double*)start);
}

CUresult cuLaunchHostFunc(CUstream, CUhostFn function, void* argument) {
  function(argument);
  return CUDA_SUCCESS;
}

// Memory.

SUCCEEDS(cuMemSetAccess)
CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *total = kMemoryBytes;
  return Give(free, kMemoryBytes - used_bytes);
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return Give(bytes, 2 << 20);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long) {
  const std::lock_guard lock(mutex);
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  if (on_device && used_bytes + bytes > kMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  used_bytes += on_device * bytes;
  return Give(handle, new Allocation{bytes, on_device ? properties->location.id : -1});
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  Allocation* const allocation = Holding((CUdeviceptr)address)->second;
  const std::lock_guard lock(mutex);
  ++allocation->holders;
  return Give(handle, allocation);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const std::lock_guard lock(mutex);
  auto* const allocation = (Allocation*)handle;
  if (--allocation->holders == 0 && allocation->device >= 0) used_bytes -= allocation->bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return Give(address, mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0));
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return munmap(At(address), bytes) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  const std::lock_guard lock(mutex);
  return Give(&mapped[address], handle);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t) {
  const std::lock_guard lock(mutex);
  return mapped.erase(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  CUmemAllocationProp properties{};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, CurrentDevice()};
  CUmemGenericAllocationHandle handle;
  if (const CUresult error = cuMemCreate(&handle, bytes, &properties, 0)) return error;
  cuMemAddressReserve(address, bytes, 0, 0, 0);
  return cuMemMap(*address, bytes, 0, handle, 0);
}

CUresult cuMemFree(CUdeviceptr address) {
  const Allocation* const allocation = Holding(address)->second;
  cuMemUnmap(address, allocation->bytes);
  cuMemRelease((CUmemGenericAllocationHandle)allocation);
  return cuMemAddressFree(address, allocation->bytes);
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  const auto* const found = Holding(address);
  if (found && start) *start = found->first;
  if (found && bytes) *bytes = found->second->bytes;
  return found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const auto* const found = Holding(address);
  const int device = found ? found->second->device : -1;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return Give((CUcontext*)value, ContextOf(device));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return Give((int*)value, device);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Give((unsigned*)value, device < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return posix_memalign(memory, 4096, bytes) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* memory) {
  std::free(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  ++copies_to_host;
  return Copy(to, At(from), bytes);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return Copy(At(to), from, bytes);
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return Copy(At(to), At(from), bytes);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  return cuMemcpyDtoD(to, from, bytes);
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
                           CUstream) {
  return cuMemcpyDtoD(to, from, bytes);
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
  std::memset(At(to), value, bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
  return cuMemsetD8(to, value, bytes);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream) {
  std::fill_n(static_cast<unsigned*>(At(to)), count, value);
  return CUDA_SUCCESS;
}

// TensorFlow's and XLA's own kernels, which load and launch but compute nothing.

SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuFuncGetAttribute)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(__cudaRegisterFatBinary)
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaRegisterFunction)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration)
SUCCEEDS(cudaLaunchKernel)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaDeviceGetStreamPriorityRange)
CUresult cuModuleLoadData(CUmodule* module, const void*) { return Give(module, new char); }
CUresult cuModuleLoadFatBinary(CUmodule* module, const void*) { return Give(module, new char); }
CUresult cuModuleGetFunction(CUfunction* found, CUmodule, const char*) {
  return Give(found, new char);
}

// The runtime.

int cudaSetDevice(int device) { return cuCtxSetCurrent(ContextOf(device)); }
int cudaGetDevice(int* device) { return Give(device, std::max(0, CurrentDevice())); }
int cudaGetDeviceCount(int* count) { return cuDeviceGetCount(count); }
int cudaRuntimeGetVersion(int* version) { return Give(version, 12050); }
int cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }
int cudaDeviceGetAttribute(int* value, CUdevice_attribute attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}

int cudaGetDeviceProperties_v2(cudaDeviceProp* properties, int) {
  *properties = {};
  properties->major = kAttributes.at(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  properties->multiProcessorCount = kAttributes.at(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties->maxThreadsPerBlock = kAttributes.at(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  properties->maxThreadsPerMultiProcessor =
      kAttributes.at(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  return CUDA_SUCCESS;
}

// NVIDIA's management library, which knows nothing of these devices.

SUCCEEDS(nvmlInit_v2)
const char* nvmlErrorString(int) { return "a mock error"; }
}
