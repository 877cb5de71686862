// The ops' GPU kernels: TensorFlow's stream and allocator around cuda/launchers.h.
//
// TensorFlow makes the op's device current before it calls Compute. Its allocator reuses memory
// in the order of the op's stream, so scratch may be released as soon as the work is queued.

#include <algorithm>

#include "cuda/launchers.h"
#include "tf/norm_op.h"
#include "tf/reduce_op.h"
#include "xla/stream_executor/stream.h"

namespace normcheck {
namespace {

absl::Status Checked(const char* error) {
  return error ? absl::InternalError(absl::StrCat("normcheck's CUDA kernel failed: ", error))
               : absl::OkStatus();
}

// Calls launch(stream). A null stream would be CUDA's default one, which TensorFlow never awaits.
template <class Launch>
absl::Status OnStream(tf::OpKernelContext* context, Launch launch) {
  const tf::DeviceContext* device = context->op_device_context();
  void* stream = device && device->stream() ? device->stream()->platform_specific_handle().stream
                                            : nullptr;
  return Checked(stream ? launch(stream) : "TensorFlow gave the op no CUDA stream");
}

struct Gpu {
  static tf::Allocator* AllocatorFor(size_t, const Norm&, const NormReads*) { return nullptr; }

  static absl::Status Forward(tf::OpKernelContext* context, const Norm& norm,
                              const ForwardBuffers& buffers) {
    return OnStream(context,
                    [&](void* stream) { return normcheck_cuda_forward(&norm, &buffers, stream); });
  }

  static absl::Status ScratchBytes(const Norm& norm, int64_t* bytes) {
    return Checked(normcheck_cuda_backward_scratch(&norm, bytes));
  }

  static absl::Status Backward(tf::OpKernelContext* context, const Norm& norm,
                               const BackwardBuffers& buffers, void* scratch) {
    return OnStream(context, [&](void* stream) {
      return normcheck_cuda_backward(&norm, &buffers, scratch, stream);
    });
  }

  static absl::Status Reduce(tf::OpKernelContext* context, const tf::Tensor& x,
                             const ReduceAttributes& attributes, const ReduceOutputs& outputs) {
    SummaryBuffers buffers{{}, outputs.counts[0], outputs.counts[1]};
    std::copy_n(outputs.values, kReductionCount, buffers.values);
    tf::Tensor scratch;
    const int64_t bytes = normcheck_cuda_summary_scratch();
    TF_RETURN_IF_ERROR(context->allocate_temp(tf::DT_UINT8, {bytes}, &scratch));
    return OnStream(context, [&](void* stream) {
      return normcheck_cuda_summary(x.data(), KernelDType(x.dtype()), x.NumElements(),
                                    attributes.abs, &buffers, scratch.data(), stream);
    });
  }
};

// The launchers take epsilon by value, so it must be where the host can read it.
#define REGISTER_NORM(name, inputs)                                                \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_GPU).HostMemory("epsilon"), \
                          NormOp<Gpu, inputs>)
REGISTER_NORM("NormcheckLayerNorm", kLayerNorm);
REGISTER_NORM("NormcheckLayerNormGrad", kLayerNormGrad);
REGISTER_NORM("NormcheckRmsNorm", kRmsNorm);
REGISTER_NORM("NormcheckRmsNormGrad", kRmsNormGrad);
REGISTER_KERNEL_BUILDER(Name("NormcheckReduce").Device(tf::DEVICE_GPU), ReduceOp<Gpu, false>);
REGISTER_KERNEL_BUILDER(Name("NormcheckSummarize").Device(tf::DEVICE_GPU), ReduceOp<Gpu, true>);

}  // namespace
}  // namespace normcheck
