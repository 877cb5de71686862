// A norm op's kernel on any device: the checks, and the memory for outputs and scratch.
#pragma once

#include "tensorflow/core/framework/op_kernel.h"
#include "tf/arguments.h"

namespace normcheck {

// Device has the static functions AllocatorFor, Forward, ScratchBytes and Backward.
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
    const void* beta = nullptr;
    const void* dy = nullptr;
    if constexpr (kInputs.dy >= 0) {
      dy = context->input(kInputs.dy).data();
    } else if (attributes_.center) {
      beta = context->input(kInputs.beta).data();
    }
    tf::Tensor* result;  // y in the place of x, or dx in the place of dy, if that is unused.
    if (!context->forward_input_to_output_with_shape(0, 0, shape_of(0), &result)) {
      tf::Tensor fresh;
      const NormReads reads{x, dy, gamma, beta};
      TF_RETURN_IF_ERROR(Allocate(context, attributes_.dtype, shape_of(0), norm, &reads, &fresh));
      context->set_output(0, std::move(fresh));
      result = context->mutable_output(0);
    }

    if constexpr (kInputs.dy < 0) {
      return Device::Forward(context, norm, {x, gamma, beta, result->data()});
    } else {
      tf::Tensor *dgamma, *dbeta = nullptr, scratch;
      TF_RETURN_IF_ERROR(context->allocate_output(1, parameter_shape, &dgamma));
      if (norm.centre) TF_RETURN_IF_ERROR(context->allocate_output(2, parameter_shape, &dbeta));
      const BackwardBuffers buffers{dy, x, gamma, result->data(), dgamma->data(),
                                    dbeta ? dbeta->data() : nullptr};
      int64_t bytes;
      TF_RETURN_IF_ERROR(Device::ScratchBytes(norm, &bytes));
      TF_RETURN_IF_ERROR(Allocate(context, tf::DT_UINT8, {bytes}, norm, nullptr, &scratch));
      return Device::Backward(context, norm, buffers, scratch.data());
    }
  }

  // From the device's allocator for that size, if it has one; else from TensorFlow's.
  static absl::Status Allocate(tf::OpKernelContext* context, tf::DataType dtype,
                               const tf::TensorShape& shape, const Norm& norm,
                               const NormReads* reads, tf::Tensor* tensor) {
    const size_t bytes = shape.num_elements() * tf::DataTypeSize(dtype);
    tf::Allocator* const allocator = Device::AllocatorFor(bytes, norm, reads);
    if (!allocator) return context->allocate_temp(dtype, shape, tensor);
    *tensor = tf::Tensor(allocator, dtype, shape);
    if (tensor->IsInitialized()) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", bytes, " bytes"));
  }

  NormAttributes attributes_;
};

}  // namespace normcheck
