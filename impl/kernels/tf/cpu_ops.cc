// The ops' CPU kernels: checks, memory and threads around cpu/kernels.h.

#include <sys/mman.h>

#include "tf/norm_op.h"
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

struct Cpu {
  using Mode = tf::port::ScopedFlushDenormal;

  static void Prepare(const tf::Tensor& fresh) { AdviseHugePages(fresh); }

  static absl::Status Forward(tf::OpKernelContext* context, const Norm& norm,
                              const ForwardBuffers& buffers) {
    cpu::NormForward(norm, buffers, OnThreadPool<Mode>(context));
    return absl::OkStatus();
  }

  static absl::Status ScratchBytes(const Norm& norm, const BackwardBuffers&, int64_t* bytes) {
    *bytes = static_cast<int64_t>(cpu::NormBackwardScratchBytes(norm));
    return absl::OkStatus();
  }

  static absl::Status Backward(tf::OpKernelContext* context, const Norm& norm,
                               const BackwardBuffers& buffers, void* scratch) {
    cpu::NormBackward(norm, buffers, scratch, OnThreadPool<Mode>(context));
    return absl::OkStatus();
  }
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
REGISTER("NormcheckLayerNorm", NormOp<Cpu, kLayerNorm>);
REGISTER("NormcheckLayerNormGrad", NormOp<Cpu, kLayerNormGrad>);
REGISTER("NormcheckRmsNorm", NormOp<Cpu, kRmsNorm>);
REGISTER("NormcheckRmsNormGrad", NormOp<Cpu, kRmsNormGrad>);
REGISTER("NormcheckReduce", ReduceOp<false>);
REGISTER("NormcheckSummarize", ReduceOp<true>);

}  // namespace
}  // namespace normcheck
