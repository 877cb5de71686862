// The CPU norms over the last axis, straight from eager tensors' handles. TensorFlow's dispatch of
// an op costs more than the kernel of a small input. Whatever is unusual or wrong is declined, and
// left to the op. impl/_direct.py calls it, through python_functions.h.
#pragma once

#include <array>

#include "tensorflow/c/eager/immediate_execution_context.h"
#include "tensorflow/c/tf_tensor_internal.h"
#include "tensorflow/core/common_runtime/eager/eager_executor.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/resource_handle.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tf/arguments.h"
#include "tf/output_pool.h"
#include "tf/thread_pool.h"
#include "tsl/profiler/lib/traceme.h"

namespace normcheck {

class DirectCall {
 public:
  using Context = tf::ImmediateExecutionContext;
  using Handle = tf::ImmediateExecutionTensorHandle;
  // The op's outputs, which the caller owns. All are null if there is no memory.
  using Outputs = std::array<Handle*, 3>;

  // `handles` are in the order of the op's inputs, and null for an absent parameter.
  bool Accepts(Context* context, const NormInputs& inputs, std::array<Handle*, 3> handles,
               double epsilon) {
    if (!Enter(context)) return false;
    for (size_t k = 0; k < handles.size(); ++k) {
      if (!handles[k]) continue;
      if (!IsFloat(handles[k]->DataType()) || !Read(handles[k], &tensors_[k])) return false;
    }
    attributes_.dtype = attributes_.param_dtype = tensors_[inputs.x].dtype();
    attributes_.axes = 1;
    attributes_.scale = handles[inputs.gamma];
    attributes_.center = inputs.beta >= 0 && handles[inputs.beta];
    if (attributes_.center) attributes_.param_dtype = tensors_[inputs.beta].dtype();
    if (attributes_.scale) attributes_.param_dtype = tensors_[inputs.gamma].dtype();
    if (attributes_.center && tensors_[inputs.beta].dtype() != attributes_.param_dtype) {
      return false;
    }
    if (tensors_[0].dtype() != attributes_.dtype || !attributes_.CheckDTypes().ok()) return false;

    const tf::TensorShape scalar;
    const auto shape_of = [&](int k) -> const auto& {
      return k == inputs.epsilon ? scalar : tensors_[k].shape();
    };
    const auto shapes = CheckNormShapes(inputs, attributes_, shape_of, &norm_, &parameter_shape_);
    norm_.epsilon = epsilon;
    return shapes.ok() && norm_.rows > 0 && CheckEpsilon(epsilon).ok();
  }

  Outputs Forward() {
    const NormReads reads{Data(0), nullptr, Data(1), Data(2)};
    tf::Tensor y = Allocate(attributes_.dtype, tensors_[0].shape(), &reads);
    if (!y.IsInitialized()) return {};
    cpu::NormForward(norm_, {Data(0), Data(1), Data(2), y.data()}, OnThreadPool<NormMode>(device_));
    return {HandleOf(y)};
  }

  Outputs Backward() {
    const auto bytes = static_cast<int64_t>(cpu::NormBackwardScratchBytes(norm_));
    const NormReads reads{Data(1), Data(0), Data(2), nullptr};
    tf::Tensor outputs[] = {Allocate(attributes_.dtype, tensors_[0].shape(), &reads),
                            Allocate(attributes_.param_dtype, parameter_shape_),
                            Allocate(attributes_.param_dtype, parameter_shape_),
                            Allocate(tf::DT_UINT8, {bytes})};
    for (const tf::Tensor& output : outputs) {
      if (!output.IsInitialized()) return {};
    }
    const auto& [dx, dgamma, dbeta, scratch] = outputs;
    cpu::NormBackward(norm_,
                      {Data(0), Data(1), Data(2), dx.data(), dgamma.data(),
                       norm_.centre ? dbeta.data() : nullptr},
                      scratch.data(), OnThreadPool<NormMode>(device_));
    return {HandleOf(dx), HandleOf(dgamma), norm_.centre ? HandleOf(dbeta) : nullptr};
  }

  // What ReadVariableOp gives for a variable's handle, or null to decline. It shares the variable's
  // memory, and TensorFlow copies shared memory before it writes.
  Handle* ValueOf(Context* context, Handle* variable) {
    // An asynchronous executor may still hold a write in its queue.
    if (!Enter(context) || context->Executor().Async()) return nullptr;
    tf::Tensor handle;
    if (variable->DataType() != tf::DT_RESOURCE || !Read(variable, &handle)) return nullptr;
    if (handle.dims() != 0) return nullptr;
    const auto& resource = handle.scalar<tf::ResourceHandle>()();
    const auto found = resource.GetResource<tf::Var>();
    if (!found.ok() || !*found) return nullptr;  // Null if the handle only names it.
    tf::Var& held = **found;
    tf::tf_shared_lock lock(*held.mu());
    // After a sparse access, writes no longer look for others who share the memory.
    if (held.copy_on_read_mode || !held.is_initialized) return nullptr;
    return IsFloat(held.tensor()->dtype()) ? HandleOf(*held.tensor()) : nullptr;
  }

 private:
  static bool IsFloat(tf::DataType dtype) {
    return dtype == tf::DT_DOUBLE || ComputeType(dtype) == tf::DT_FLOAT;
  }

  bool Enter(Context* context) {
    // With a second device, placement has a choice to make. A profile should show the op.
    const auto devices = context->ListLocalTfDevices();
    if (devices.size() != 1 || tsl::profiler::TraceMe::Active()) return false;
    context_ = context;
    device_ = devices[0];
    return true;
  }

  bool Read(Handle* handle, tf::Tensor* tensor) const {
    absl::Status status;
    const char* const place = handle->BackingDeviceName(&status);
    if (!status.ok() || device_->name() != place) return false;
    tf::AbstractTensorInterface* const resolved = handle->Resolve(&status);
    if (!resolved) return false;
    *tensor = tf::TensorFromInterface(resolved);
    resolved->Release();
    return status.ok();
  }

  // Null for an absent parameter, whose tensor is empty.
  const void* Data(int k) const { return tensors_[k].data(); }

  tf::Tensor Allocate(tf::DataType dtype, const tf::TensorShape& shape,
                      const NormReads* reads = nullptr) const {
    const size_t bytes = shape.num_elements() * tf::DataTypeSize(dtype);
    tf::Allocator* const pool = OutputPool::For(bytes, norm_, reads);
    return tf::Tensor(pool ? pool : device_->GetAllocator({}), dtype, shape);
  }

  Handle* HandleOf(const tf::Tensor& tensor) const {
    tf::TensorInterface wrapped(tensor);
    return context_->CreateLocalHandle(&wrapped);
  }

  Context* context_;
  tf::Device* device_;
  tf::Tensor tensors_[3];
  NormAttributes attributes_;
  Norm norm_{};
  tf::TensorShape parameter_shape_;
};

}  // namespace normcheck
