// A norm op's kernel on any device: the checks, and the memory for outputs and scratch.
#pragma once

#include "tensorflow/core/framework/op_kernel.h"
#include "tf/arguments.h"

namespace normcheck {

// Device has the static functions Prepare, Forward, ScratchBytes and Backward.
template <class Device, const NormInputs& kInputs>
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
    Device::Prepare(*result);

    if constexpr (kInputs.dy < 0) {
      const void* beta = attributes_.center ? context->input(kInputs.beta).data() : nullptr;
      return Device::Forward(context, norm, {x, gamma, beta, result->data()});
    } else {
      tf::Tensor *dgamma, *dbeta = nullptr, scratch;
      TF_RETURN_IF_ERROR(context->allocate_output(1, parameter_shape, &dgamma));
      if (norm.centre) TF_RETURN_IF_ERROR(context->allocate_output(2, parameter_shape, &dbeta));
      const BackwardBuffers buffers{context->input(kInputs.dy).data(), x, gamma, result->data(),
                                    dgamma->data(), dbeta ? dbeta->data() : nullptr};
      int64_t bytes;
      TF_RETURN_IF_ERROR(Device::ScratchBytes(norm, buffers, &bytes));
      TF_RETURN_IF_ERROR(context->allocate_temp(tf::DT_UINT8, {bytes}, &scratch));
      Device::Prepare(scratch);
      return Device::Backward(context, norm, buffers, scratch.data());
    }
  }

  NormAttributes attributes_;
};

}  // namespace normcheck
