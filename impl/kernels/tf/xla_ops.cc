// The ops under jit_compile=True. They share one file because XLA's headers take most of the build.

#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tf/arguments.h"
#include "tf/xla_formulas.h"

namespace normcheck {
namespace {

XlaFormulas FormulasFor(tf::XlaOpKernelContext* context, tf::DataType dtype) {
  return {context->builder(), ComputeType(dtype) == tf::DT_FLOAT ? xla::F32 : xla::F64};
}

template <const NormInputs& kInputs>
class XlaNormOp : public tf::XlaOpKernel {
 public:
  explicit XlaNormOp(tf::OpKernelConstruction* context) : XlaOpKernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context, kInputs));
  }

  void Compile(tf::XlaOpKernelContext* context) override {
    Norm norm;
    tf::TensorShape parameter_shape;
    const auto shape_of = [&](int k) { return context->InputShape(k); };
    OP_REQUIRES_OK(context,
                   CheckNormShapes(kInputs, attributes_, shape_of, &norm, &parameter_shape));
    const XlaFormulas f = FormulasFor(context, attributes_.dtype);

    // The input keeps its shape: a reshape would lose which of its dimensions are dynamic.
    const XlaOp x = f.Convert(context->Input(kInputs.x));
    const XlaAxes axes(shape_of(kInputs.x).dims(), attributes_.axes);
    const auto input = [&](int k) { return f.Convert(context->Input(k)); };
    const auto output = [&](int k, int like, XlaOp value) {
      context->SetOutput(k, xla::ConvertElementType(value, context->input_xla_type(like)));
    };
    // A compiled program cannot raise, so an epsilon that is invalid at run time gives NaN.
    const XlaOp given = input(kInputs.epsilon);
    const XlaOp epsilon =
        xla::Select(xla::And(xla::Ge(given, f.Constant(0)), xla::IsFinite(given)), given, f.Nan());
    const auto row = f.Normalise(x, axes, epsilon, norm.centre);
    const auto scaled = [&](XlaOp value) {
      return attributes_.scale ? xla::Mul(value, input(kInputs.gamma), axes.within) : value;
    };

    if constexpr (kInputs.dy < 0) {
      const XlaOp y = scaled(row.h);
      output(0, kInputs.x, attributes_.center ? xla::Add(y, input(kInputs.beta), axes.within) : y);
    } else {
      const XlaOp dy = input(kInputs.dy);
      output(0, kInputs.x, f.InputGradient(scaled(dy), row, axes, norm.centre));
      output(1, kInputs.gamma, f.Sum(dy * row.h, axes.across));
      if (norm.centre) output(2, kInputs.gamma, f.Sum(dy, axes.across));
    }
  }

 private:
  NormAttributes attributes_;
};

template <bool kAll>
class XlaReduceOp : public tf::XlaOpKernel {
 public:
  explicit XlaReduceOp(tf::OpKernelConstruction* context) : XlaOpKernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context, kAll));
  }

  void Compile(tf::XlaOpKernelContext* context) override {
    const XlaFormulas f = FormulasFor(context, attributes_.dtype);
    const int rank = context->InputShape(0).dims();
    const Axes all = XlaAxes(rank, rank).within;
    XlaOp x = f.Convert(context->Input(0));
    if (attributes_.abs) x = xla::Abs(x);
    if (!kAll) return context->SetOutput(0, f.Reduce(x, all, attributes_.wanted));
    for (int k = 0; k < kReductionCount; ++k) {
      context->SetOutput(k, f.Reduce(x, all, static_cast<Reduction>(k)));
    }
    const XlaOp nan = xla::Ne(x, x);
    context->SetOutput(kReductionCount, f.Count(nan, all));
    context->SetOutput(kReductionCount + 1, f.Count(xla::Not(xla::Or(nan, xla::IsFinite(x))), all));
  }

 private:
  ReduceAttributes attributes_;
};

// REGISTER_XLA_OP has no effect once any tf.function has run. A kernel registered directly on
// the compilation devices is found whenever the library is loaded.
#define REGISTER(name, ...)                                                  \
  REGISTER_KERNEL_BUILDER(Name(name).Device("XLA_CPU_JIT"), __VA_ARGS__);    \
  REGISTER_KERNEL_BUILDER(Name(name).Device("XLA_GPU_JIT"), __VA_ARGS__)
REGISTER("NormcheckLayerNorm", XlaNormOp<kLayerNorm>);
REGISTER("NormcheckLayerNormGrad", XlaNormOp<kLayerNormGrad>);
REGISTER("NormcheckRmsNorm", XlaNormOp<kRmsNorm>);
REGISTER("NormcheckRmsNormGrad", XlaNormOp<kRmsNormGrad>);
REGISTER("NormcheckReduce", XlaReduceOp<false>);
REGISTER("NormcheckSummarize", XlaReduceOp<true>);

}  // namespace
}  // namespace normcheck
