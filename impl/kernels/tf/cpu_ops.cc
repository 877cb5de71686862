// The ops' CPU kernels: checks, memory and threads around cpu/kernels.h.

#include "tf/norm_op.h"
#include "tf/output_pool.h"
#include "tf/python_functions.h"
#include "tf/reduce_op.h"
#include "tf/thread_pool.h"

namespace normcheck {
namespace {

struct Cpu {
  static constexpr auto AllocatorFor = OutputPool::For;

  static absl::Status Forward(tf::OpKernelContext* context, const Norm& norm,
                              const ForwardBuffers& buffers) {
    cpu::NormForward(norm, buffers, OnThreadPool<NormMode>(context->device()));
    return absl::OkStatus();
  }

  static absl::Status ScratchBytes(const Norm& norm, int64_t* bytes) {
    *bytes = static_cast<int64_t>(cpu::NormBackwardScratchBytes(norm));
    return absl::OkStatus();
  }

  static absl::Status Backward(tf::OpKernelContext* context, const Norm& norm,
                               const BackwardBuffers& buffers, void* scratch) {
    cpu::NormBackward(norm, buffers, scratch, OnThreadPool<NormMode>(context->device()));
    return absl::OkStatus();
  }

  static absl::Status Reduce(tf::OpKernelContext* context, const tf::Tensor& x,
                             const ReduceAttributes& attributes, const ReduceOutputs& outputs) {
    using Exact = tf::port::ScopedDontFlushDenormal;
    Exact mode;
    const Summary summary = cpu::Reduce(x.data(), KernelDType(x.dtype()), x.NumElements(),
                                        attributes.abs, attributes.wanted,
                                        OnThreadPool<Exact>(context->device()));
    for (int k = 0; k < kReductionCount; ++k) {
      if (!outputs.values[k]) continue;
      if (attributes.result_dtype == tf::DT_FLOAT) {
        *static_cast<float*>(outputs.values[k]) = static_cast<float>(summary.values[k]);
      } else {
        *static_cast<double*>(outputs.values[k]) = summary.values[k];
      }
    }
    if (outputs.counts[0]) *outputs.counts[0] = summary.nan_count;
    if (outputs.counts[1]) *outputs.counts[1] = summary.inf_count;
    return absl::OkStatus();
  }
};

#define REGISTER(name, ...) REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), __VA_ARGS__)
REGISTER("NormcheckLayerNorm", NormOp<Cpu, kLayerNorm>);
REGISTER("NormcheckLayerNormGrad", NormOp<Cpu, kLayerNormGrad>);
REGISTER("NormcheckRmsNorm", NormOp<Cpu, kRmsNorm>);
REGISTER("NormcheckRmsNormGrad", NormOp<Cpu, kRmsNormGrad>);
REGISTER("NormcheckReduce", ReduceOp<Cpu, false>);
REGISTER("NormcheckSummarize", ReduceOp<Cpu, true>);

}  // namespace

extern "C" bool normcheck_direct_bind(void* python, void* bindings) {
  return PythonFunctions::Bind(python, bindings);
}

extern "C" PythonFunctions::Object* normcheck_direct_functions() { return PythonFunctions::Make(); }

}  // namespace normcheck
