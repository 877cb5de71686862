// What the kernels and their callers share. It names neither TensorFlow nor an instruction set.
#pragma once

#include <cstdint>

namespace normcheck {

enum class DType : int32_t {
  kFloat16, kBfloat16, kFloat32, kFloat64,
  kBool, kInt8, kInt16, kInt32, kInt64, kUint8, kUint16, kUint32, kUint64,
};

// A norm over the rows of a contiguous [rows, width] matrix.
struct Norm {
  bool centre;  // LayerNorm if set, else RMSNorm.
  DType dtype;
  DType param_dtype;  // The same as dtype, or float32 if dtype has 16 bits.
  int64_t rows;
  int64_t width;
  double epsilon;
};

// The inputs of either pass. Those that it lacks are null.
struct NormReads {
  const void *x, *dy, *gamma, *beta;
};

// gamma and beta may be null; for RMSNorm beta always is. y may be the same memory as x.
struct ForwardBuffers {
  const void* x;
  const void* gamma;
  const void* beta;
  void* y;
};

// gamma may be null. dbeta is null for RMSNorm. dx may be the same memory as dy.
struct BackwardBuffers {
  const void* dy;
  const void* x;
  const void* gamma;
  void* dx;
  void* dgamma;
  void* dbeta;
};

// In the order of the outputs of NormcheckSummarize.
enum Reduction : int32_t {
  kMin, kMax, kMean, kStd, kVariance, kSum, kProd, kL1, kL2,
  kReductionCount,
  kAllReductions = kReductionCount,
};

struct Summary {
  double values[kReductionCount];
  int64_t nan_count;
  int64_t inf_count;
};

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace normcheck
