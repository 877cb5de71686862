// The checks on the ops' arguments, which shape inference, the kernels and XLA all go through.
#pragma once

#include <cmath>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tensorflow/core/framework/types.h"

namespace normcheck {

namespace tf = tensorflow;

inline constexpr const char* kReductionNames[kReductionCount] = {
    "min", "max", "mean", "std", "variance", "sum", "prod", "l1", "l2"};

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

inline DType KernelDType(tf::DataType dtype) {
  switch (dtype) {
    case tf::DT_HALF: return DType::kFloat16;
    case tf::DT_BFLOAT16: return DType::kBfloat16;
    case tf::DT_FLOAT: return DType::kFloat32;
    case tf::DT_DOUBLE: return DType::kFloat64;
    case tf::DT_INT8: return DType::kInt8;
    case tf::DT_INT16: return DType::kInt16;
    case tf::DT_INT32: return DType::kInt32;
    case tf::DT_INT64: return DType::kInt64;
    case tf::DT_UINT8: return DType::kUint8;
    case tf::DT_UINT16: return DType::kUint16;
    case tf::DT_UINT32: return DType::kUint32;
    case tf::DT_UINT64: return DType::kUint64;
    default: return DType::kBool;  // The op definitions allow nothing else.
  }
}

// The dtype that `dtype` is computed in, and that its reductions are returned in.
inline tf::DataType ComputeType(tf::DataType dtype) {
  const bool narrow = dtype == tf::DT_HALF || dtype == tf::DT_BFLOAT16 || dtype == tf::DT_FLOAT;
  return narrow ? tf::DT_FLOAT : tf::DT_DOUBLE;
}

// Where a norm op has each input; -1 if it has none.
struct NormInputs {
  bool centre;
  int dy, x, gamma, beta, epsilon;
};
inline constexpr NormInputs kLayerNorm{true, -1, 0, 1, 2, 3};
inline constexpr NormInputs kRmsNorm{false, -1, 0, 1, -1, 2};
inline constexpr NormInputs kLayerNormGrad{true, 0, 1, 2, -1, 3};
inline constexpr NormInputs kRmsNormGrad{false, 0, 1, 2, -1, 3};

struct NormAttributes {
  tf::DataType dtype, param_dtype;
  int axes;
  bool scale, center = false;

  template <class Context>
  absl::Status Read(Context* context, const NormInputs& inputs) {
    TF_RETURN_IF_ERROR(context->GetAttr("T", &dtype));
    TF_RETURN_IF_ERROR(context->GetAttr("P", &param_dtype));
    TF_RETURN_IF_ERROR(context->GetAttr("axes", &axes));
    TF_RETURN_IF_ERROR(context->GetAttr("scale", &scale));
    if (inputs.beta >= 0) TF_RETURN_IF_ERROR(context->GetAttr("center", &center));
    if (axes < 1) return Invalid("axes must be at least 1, but is ", axes);
    return CheckDTypes();
  }

  absl::Status CheckDTypes() const {
    if (param_dtype != dtype && param_dtype != ComputeType(dtype)) {
      return Invalid("the parameters are ", tf::DataTypeString(param_dtype), ", but x is ",
                     tf::DataTypeString(dtype), "; they need its dtype, or float32 for 16-bit x");
    }
    return absl::OkStatus();
  }
};

// shape_of(index) gives an input's shape. Fills in everything of `norm` but its epsilon.
template <class ShapeOf>
absl::Status CheckNormShapes(const NormInputs& inputs, const NormAttributes& attributes,
                             ShapeOf shape_of, Norm* norm, tf::TensorShape* parameter_shape) {
  const tf::TensorShape& x = shape_of(inputs.x);
  if (x.dims() < attributes.axes) {
    return Invalid("cannot normalise over the last ", attributes.axes, " axes of x, which has rank ",
                   x.dims());
  }
  // An empty x can have dimensions whose product overflows; AddDimWithStatus refuses those.
  for (int axis = x.dims() - attributes.axes; axis < x.dims(); ++axis) {
    TF_RETURN_IF_ERROR(parameter_shape->AddDimWithStatus(x.dim_size(axis)));
  }
  const auto check_parameter = [&](const char* name, bool present, int index) {
    if (!present || shape_of(index) == *parameter_shape) return absl::OkStatus();
    return Invalid(name, " has shape ", shape_of(index).DebugString(),
                   ", but the normalised axes of x (shape ", x.DebugString(), ") have ",
                   parameter_shape->DebugString());
  };
  TF_RETURN_IF_ERROR(check_parameter("gamma", attributes.scale, inputs.gamma));
  TF_RETURN_IF_ERROR(check_parameter("beta", attributes.center, inputs.beta));
  if (inputs.dy >= 0 && shape_of(inputs.dy) != x) {
    return Invalid("dy has shape ", shape_of(inputs.dy).DebugString(), ", but x has ",
                   x.DebugString());
  }
  if (shape_of(inputs.epsilon).dims() != 0) {
    return Invalid("epsilon must be a scalar, but has shape ",
                   shape_of(inputs.epsilon).DebugString());
  }
  const int64_t width = parameter_shape->num_elements();
  *norm = {inputs.centre, KernelDType(attributes.dtype), KernelDType(attributes.param_dtype),
           width ? x.num_elements() / width : 0, width, 0.0};
  return absl::OkStatus();
}

inline absl::Status CheckEpsilon(double epsilon) {
  if (epsilon >= 0 && std::isfinite(epsilon)) return absl::OkStatus();
  return Invalid("epsilon must be finite and not negative, but is ", epsilon);
}

struct ReduceAttributes {
  tf::DataType dtype, result_dtype;
  bool abs;
  Reduction wanted = kAllReductions;

  template <class Context>
  absl::Status Read(Context* context, bool all) {
    TF_RETURN_IF_ERROR(context->GetAttr("T", &dtype));
    TF_RETURN_IF_ERROR(context->GetAttr("R", &result_dtype));
    TF_RETURN_IF_ERROR(context->GetAttr("abs", &abs));
    if (result_dtype != ComputeType(dtype)) {
      return Invalid("R must be ", tf::DataTypeString(ComputeType(dtype)), " for x of dtype ",
                     tf::DataTypeString(dtype));
    }
    if (all) return absl::OkStatus();
    std::string name;
    TF_RETURN_IF_ERROR(context->GetAttr("reduction", &name));
    for (int k = 0; k < kReductionCount; ++k) {
      if (name == kReductionNames[k]) wanted = static_cast<Reduction>(k);
    }
    return wanted == kAllReductions ? Invalid("Invalid reduction type ", name) : absl::OkStatus();
  }
};

}  // namespace normcheck
