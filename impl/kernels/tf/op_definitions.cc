// The ops' signatures and static shapes. Saved models freeze these signatures: an attribute may
// be added, with a default, and nothing else may change.

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tf/arguments.h"

namespace normcheck {
namespace {

using tf::shape_inference::InferenceContext;
using tf::shape_inference::ShapeHandle;

absl::Status NormShapes(const NormInputs& inputs, InferenceContext* c) {
  NormAttributes attributes;
  TF_RETURN_IF_ERROR(attributes.Read(c, inputs));
  ShapeHandle x = c->input(inputs.x), unused;
  const auto merge = [&](const char* name, int index, ShapeHandle* into) {
    const ShapeHandle wanted = *into;
    if (c->Merge(wanted, c->input(index), into).ok()) return absl::OkStatus();
    return Invalid(name, " has shape ", c->DebugString(c->input(index)), ", but x (shape ",
                   c->DebugString(c->input(inputs.x)), ") needs ", c->DebugString(wanted));
  };
  if (inputs.dy >= 0) TF_RETURN_IF_ERROR(merge("dy", inputs.dy, &x));
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(x, attributes.axes, &x));
  ShapeHandle parameters = c->UnknownShape();
  if (c->RankKnown(x)) TF_RETURN_IF_ERROR(c->Subshape(x, -attributes.axes, &parameters));
  if (attributes.scale) TF_RETURN_IF_ERROR(merge("gamma", inputs.gamma, &parameters));
  if (attributes.center) TF_RETURN_IF_ERROR(merge("beta", inputs.beta, &parameters));
  if (!c->WithRank(c->input(inputs.epsilon), 0, &unused).ok()) {
    return Invalid("epsilon must be a scalar, but has shape ",
                   c->DebugString(c->input(inputs.epsilon)));
  }
  c->set_output(0, x);
  for (int k = 1; k < c->num_outputs(); ++k) c->set_output(k, parameters);
  return absl::OkStatus();
}

absl::Status ScalarShapes(InferenceContext* c) {
  for (int k = 0; k < c->num_outputs(); ++k) c->set_output(k, c->Scalar());
  return absl::OkStatus();
}

// The norm covers the last `axes` axes. gamma is ignored unless `scale`, and beta unless `center`.
#define NORM_ATTRIBUTES(inputs)                     \
  Input("epsilon: float64")                         \
      .Attr("T: {half, bfloat16, float, double}")   \
      .Attr("P: {half, bfloat16, float, double}")   \
      .Attr("axes: int >= 1 = 1")                   \
      .Attr("scale: bool = true")                   \
      .SetShapeFn([](InferenceContext* c) { return NormShapes(inputs, c); })

REGISTER_OP("NormcheckLayerNorm")
    .Input("x: T").Input("gamma: P").Input("beta: P")
    .NORM_ATTRIBUTES(kLayerNorm)
    .Attr("center: bool = true")
    .Output("y: T");

REGISTER_OP("NormcheckLayerNormGrad")
    .Input("dy: T").Input("x: T").Input("gamma: P")
    .NORM_ATTRIBUTES(kLayerNormGrad)
    .Output("dx: T").Output("dgamma: P").Output("dbeta: P");

REGISTER_OP("NormcheckRmsNorm")
    .Input("x: T").Input("gamma: P")
    .NORM_ATTRIBUTES(kRmsNorm)
    .Output("y: T");

REGISTER_OP("NormcheckRmsNormGrad")
    .Input("dy: T").Input("x: T").Input("gamma: P")
    .NORM_ATTRIBUTES(kRmsNormGrad)
    .Output("dx: T").Output("dgamma: P");

#define REDUCE_ATTRIBUTES()                                                                    \
  Input("x: T")                                                                                \
      .Attr("T: {half, bfloat16, float, double, bool, int8, int16, int32, int64, uint8, "      \
            "uint16, uint32, uint64}")                                                         \
      .Attr("R: {float, double}")                                                              \
      .Attr("abs: bool = false")                                                               \
      .SetShapeFn(ScalarShapes)

REGISTER_OP("NormcheckReduce")
    .REDUCE_ATTRIBUTES()
    .Attr("reduction: {'min', 'max', 'mean', 'std', 'variance', 'sum', 'prod', 'l1', 'l2'}")
    .Output("value: R");

REGISTER_OP("NormcheckSummarize")
    .REDUCE_ATTRIBUTES()
    .Output("min: R").Output("max: R").Output("mean: R").Output("std: R").Output("variance: R")
    .Output("sum: R").Output("prod: R").Output("l1: R").Output("l2: R")
    .Output("nan_count: int64").Output("inf_count: int64");

}  // namespace
}  // namespace normcheck
