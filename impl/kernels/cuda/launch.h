// What the launchers share: the device's limits, checked launches, and the choice of types.
#pragma once

#include <algorithm>
#include <cmath>

#include "cuda/launchers.h"
#include "cuda/team.h"

#define NORMCHECK_TRY(call)                        \
  do {                                             \
    if (const char* error = (call)) return error;  \
  } while (false)

namespace normcheck::cuda {

inline const char* Message(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

inline const char* DeviceAttribute(cudaDeviceAttr attribute, int* value) {
  int device;
  NORMCHECK_TRY(Message(cudaGetDevice(&device)));
  return Message(cudaDeviceGetAttribute(value, attribute, device));
}

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes;
};

// A grid with a team for each task, if there can be so many.
inline Grid GridOfTeams(int64_t tasks, int team_size, int value_bytes) {
  constexpr int kLeastThreads = 128;
  constexpr int64_t kMostBlocks = 0x7fffffff;
  const int teams = team_size > kWarp ? 1 : kLeastThreads / team_size;
  return {std::min(CeilDiv(tasks, teams), kMostBlocks), teams * team_size,
          team_size > kWarp ? TeamBytes(value_bytes) : 0};
}

template <class Arguments>
const char* Launch(void (*kernel)(Arguments), const Grid& grid, void* stream, Arguments arguments) {
  constexpr int kSharedBytesWithoutOptIn = 48 << 10;
  if (grid.shared_bytes > kSharedBytesWithoutOptIn) {
    // Always the device's maximum: asking for less could undercut another host thread's launch.
    int most;
    NORMCHECK_TRY(DeviceAttribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, &most));
    NORMCHECK_TRY(
        Message(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most)));
  }
  void* pointers[] = {&arguments};
  return Message(cudaLaunchKernel(Launchable(kernel), dim3(static_cast<unsigned>(grid.blocks)),
                                  dim3(grid.threads), pointers, grid.shared_bytes,
                                  static_cast<cudaStream_t>(stream)));
}

// Returns body(T()), for the type T that `dtype` names.
template <class Body>
const char* WithFloatType(DType dtype, Body body) {
  switch (dtype) {
    case DType::kFloat16: return body(__half());
    case DType::kBfloat16: return body(__nv_bfloat16());
    case DType::kFloat32: return body(float());
    case DType::kFloat64: return body(double());
    default: return "x must be float16, bfloat16, float32 or float64";
  }
}

// Returns body(centre, T()), with `centre` as a constant.
template <class Body>
const char* WithTypesOf(const Norm& norm, Body body) {
  if (norm.rows < 0 || norm.width < 0) return "the rows and the width must not be negative";
  if (!(norm.epsilon >= 0 && std::isfinite(norm.epsilon))) {
    return "epsilon must be finite and not negative";
  }
  return WithFloatType(norm.dtype, [&](auto t) -> const char* {
    const bool widened = sizeof(t) == 2 && norm.param_dtype == DType::kFloat32;
    if (norm.param_dtype != norm.dtype && !widened) {
      return "the parameters need the dtype of x, or float32 for 16-bit x";
    }
    if (norm.width == 0) return nullptr;
    return norm.centre ? body(std::true_type(), t) : body(std::false_type(), t);
  });
}

}  // namespace normcheck::cuda
