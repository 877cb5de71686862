// The ops' CPU kernels: checks, memory and threads around cpu/kernels.h.

#include <sys/mman.h>

#include "tf/arguments.h"
#include "tf/thread_pool.h"

namespace normcheck {
namespace {

// A fresh large buffer costs more in page faults than the kernel does. Huge pages cut those by 512.
void AdviseHugePages(const tf::Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (tensor.TotalBytes() < 2 * kHugePage) return;
  const auto begin = reinterpret_cast<uintptr_t>(tensor.data());
  const uintptr_t first = (begin + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t last = (begin + tensor.TotalBytes()) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);  // Only advice.
#endif
}

template <const NormInputs& kInputs>
class NormOp : public tf::OpKernel {
 public:
  explicit NormOp(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context, kInputs));
  }

  void Compute(tf::OpKernelContext* context) override { OP_REQUIRES_OK(context, Run(context)); }

 private:
  absl::Status Run(tf::OpKernelContext* context) const {
    Norm norm;
    tf::TensorShape parameter_shape;
    const auto shape_of = [&](int k) -> const auto& { return context->input(k).shape(); };
    TF_RETURN_IF_ERROR(CheckNormShapes(kInputs, attributes_, shape_of, &norm, &parameter_shape));
    norm.epsilon = *static_cast<const double*>(context->input(kInputs.epsilon).data());
    TF_RETURN_IF_ERROR(CheckEpsilon(norm.epsilon));

    const void* x = context->input(kInputs.x).data();
    const void* gamma = attributes_.scale ? context->input(kInputs.gamma).data() : nullptr;
    tf::Tensor* result;  // y in the place of x, or dx in the place of dy, if that is unused.
    TF_RETURN_IF_ERROR(context->forward_input_or_allocate_output({0}, 0, shape_of(0), &result));
    AdviseHugePages(*result);
    const auto run = OnThreadPool<tf::port::ScopedFlushDenormal>(context);

    if constexpr (kInputs.dy < 0) {
      const void* beta = attributes_.center ? context->input(kInputs.beta).data() : nullptr;
      cpu::NormForward(norm, {x, gamma, beta, result->data()}, run);
    } else {
      tf::Tensor *dgamma, *dbeta = nullptr, scratch;
      TF_RETURN_IF_ERROR(context->allocate_output(1, parameter_shape, &dgamma));
      if (norm.centre) TF_RETURN_IF_ERROR(context->allocate_output(2, parameter_shape, &dbeta));
      const auto bytes = static_cast<int64_t>(cpu::NormBackwardScratchBytes(norm));
      TF_RETURN_IF_ERROR(context->allocate_temp(tf::DT_UINT8, {bytes}, &scratch));
      AdviseHugePages(scratch);
      const BackwardBuffers buffers{context->input(kInputs.dy).data(), x, gamma, result->data(),
                                    dgamma->data(), dbeta ? dbeta->data() : nullptr};
      cpu::NormBackward(norm, buffers, scratch.data(), run);
    }
    return absl::OkStatus();
  }

  NormAttributes attributes_;
};

template <bool kAll>
class ReduceOp : public tf::OpKernel {
 public:
  explicit ReduceOp(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context, kAll));
  }

  void Compute(tf::OpKernelContext* context) override {
    using Mode = tf::port::ScopedDontFlushDenormal;
    Mode mode;
    const tf::Tensor& x = context->input(0);
    const Summary summary =
        cpu::Reduce(x.data(), KernelDType(x.dtype()), x.NumElements(), attributes_.abs,
                    attributes_.wanted, OnThreadPool<Mode>(context));
    for (int k = 0; k < context->num_outputs(); ++k) {
      tf::Tensor* output;
      OP_REQUIRES_OK(context, context->allocate_output(k, {}, &output));
      if (k >= kReductionCount) {
        output->scalar<int64_t>()() = k == kReductionCount ? summary.nan_count : summary.inf_count;
        continue;
      }
      const double value = summary.values[kAll ? k : attributes_.wanted];
      if (attributes_.result_dtype == tf::DT_FLOAT) {
        output->scalar<float>()() = static_cast<float>(value);
      } else {
        output->scalar<double>()() = value;
      }
    }
  }

 private:
  ReduceAttributes attributes_;
};

#define REGISTER(name, ...) REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), __VA_ARGS__)
REGISTER("NormcheckLayerNorm", NormOp<kLayerNorm>);
REGISTER("NormcheckLayerNormGrad", NormOp<kLayerNormGrad>);
REGISTER("NormcheckRmsNorm", NormOp<kRmsNorm>);
REGISTER("NormcheckRmsNormGrad", NormOp<kRmsNormGrad>);
REGISTER("NormcheckReduce", ReduceOp<false>);
REGISTER("NormcheckSummarize", ReduceOp<true>);

}  // namespace
}  // namespace normcheck
