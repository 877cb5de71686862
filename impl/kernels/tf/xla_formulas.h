// The norms and reductions as XLA operations, at level standard. XLA fuses them itself.
#pragma once

#include <limits>
#include <vector>

#include "common.h"
#include "xla/hlo/builder/lib/arithmetic.h"
#include "xla/hlo/builder/lib/constants.h"
#include "xla/hlo/builder/xla_builder.h"

namespace normcheck {

using xla::XlaOp;
using Axes = std::vector<int64_t>;

struct XlaAxes {
  Axes across;  // The leading axes, which number the rows.
  Axes within;  // The last `count` axes, which make up a row.

  XlaAxes(int rank, int count) {
    for (int axis = 0; axis < rank; ++axis) (axis < rank - count ? across : within).push_back(axis);
  }
};

// Works on values of one type.
class XlaFormulas {
 public:
  XlaFormulas(xla::XlaBuilder* builder, xla::PrimitiveType type) : builder_(builder), type_(type) {}

  struct Normalised {
    XlaOp h, r;
  };

  Normalised Normalise(XlaOp x, const XlaAxes& axes, XlaOp epsilon, bool centre) const {
    const XlaOp d = centre ? Centred(x, axes.within, axes.across) : x;
    const XlaOp r = Constant(1) / xla::Sqrt(Mean(d * d, axes.within) + epsilon);
    return {xla::Mul(d, r, axes.across), r};
  }

  XlaOp InputGradient(XlaOp w, const Normalised& row, const XlaAxes& axes, bool centre) const {
    XlaOp projected = w - xla::Mul(row.h, Mean(w * row.h, axes.within), axes.across);
    if (centre) projected = xla::Sub(projected, Mean(w, axes.within), axes.across);
    return xla::Mul(projected, row.r, axes.across);
  }

  XlaOp Reduce(XlaOp x, const Axes& all, Reduction reduction) const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const auto fold = [&](double identity, auto make_computation) {
      return xla::Reduce(x, Constant(identity), make_computation(type_, builder_), all);
    };
    // XLA's own min and max skip NaN on CPU.
    const auto unless_nan = [&](XlaOp v) { return xla::Select(xla::Any(xla::Ne(x, x)), Nan(), v); };
    switch (reduction) {
      case kMin: return unless_nan(fold(kInfinity, xla::CreateScalarMinComputation));
      case kMax: return unless_nan(fold(-kInfinity, xla::CreateScalarMaxComputation));
      case kMean: return Mean(x, all);
      case kStd: return xla::Sqrt(Reduce(x, all, kVariance));
      case kVariance: {
        const XlaOp d = Centred(x, all, {});
        return Mean(d * d, all);
      }
      case kProd: return fold(1, xla::CreateScalarMultiplyComputation);
      case kL1: return Sum(xla::Abs(x), all);
      case kL2: return xla::Sqrt(Sum(x * x, all));
      default: return Sum(x, all);
    }
  }

  XlaOp Count(XlaOp flags, const Axes& axes) const {
    const XlaFormulas integers(builder_, xla::S64);
    return integers.Sum(integers.Convert(flags), axes);
  }

  XlaOp Sum(XlaOp x, const Axes& axes) const {
    return xla::Reduce(x, xla::Zero(builder_, type_),
                       xla::CreateScalarAddComputation(type_, builder_), axes);
  }

  XlaOp Convert(XlaOp x) const { return xla::ConvertElementType(x, type_); }
  XlaOp Constant(double value) const { return xla::ConstantR0WithType(builder_, type_, value); }
  XlaOp Nan() const { return xla::NanValue(builder_, type_); }

 private:
  XlaOp Mean(XlaOp x, const Axes& axes) const {
    XlaOp count = Constant(1);  // An operand, since a dimension can be dynamic inside XLA too.
    for (const int64_t axis : axes) count = count * Convert(xla::GetDimensionSize(x, axis));
    return Sum(x, axes) / count;
  }

  // The second round takes out the rounding error of the first mean.
  XlaOp Centred(XlaOp x, const Axes& within, const Axes& across) const {
    const XlaOp d = xla::Sub(x, Mean(x, within), across);
    return xla::Sub(d, Mean(d, within), across);
  }

  xla::XlaBuilder* builder_;
  xla::PrimitiveType type_;
};

}  // namespace normcheck
