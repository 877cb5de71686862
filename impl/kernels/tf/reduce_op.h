// A reduction op's kernel on any device: its attributes, and the memory for its outputs.
#pragma once

#include "tensorflow/core/framework/op_kernel.h"
#include "tf/arguments.h"

namespace normcheck {

// Each value of a Summary, then its two counts. Null where the op has no such output.
struct ReduceOutputs {
  void* values[kReductionCount];
  int64_t* counts[2];
};

// Device has the static function Reduce.
template <class Device, bool kAll>
class ReduceOp : public tf::OpKernel {
 public:
  explicit ReduceOp(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context, kAll));
  }

  void Compute(tf::OpKernelContext* context) override {
    ReduceOutputs outputs{};
    for (int k = 0; k < context->num_outputs(); ++k) {
      tf::Tensor* output;
      OP_REQUIRES_OK(context, context->allocate_output(k, {}, &output));
      if (k < kReductionCount) {
        outputs.values[kAll ? k : attributes_.wanted] = output->data();
      } else {
        outputs.counts[k - kReductionCount] = static_cast<int64_t*>(output->data());
      }
    }
    OP_REQUIRES_OK(context, Device::Reduce(context, context->input(0), attributes_, outputs));
  }

 private:
  ReduceAttributes attributes_;
};

}  // namespace normcheck
