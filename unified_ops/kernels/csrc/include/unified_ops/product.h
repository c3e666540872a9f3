// Matrix products for a CPU kernel, on the core that the built-in ops use.
//
//   uo::Product product{uo::Matrix(x), uo::Matrix(weight).transposed(), uo::Matrix(out)};
//   uo::multiply(context, product);
//
// No factor is copied whole, and a result does not depend on the number of threads. kernel.h leaves
// this header out, since it takes several seconds to compile.
#ifndef UNIFIED_OPS_PRODUCT_H_
#define UNIFIED_OPS_PRODUCT_H_

#include <unified_ops/product/matrix.h>

#if !defined(UO_EXTERN_DRIVERS)
#include <unified_ops/product/driver.h>
#endif

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// Computes `count` products whose results do not overlap. The threads share all of them at once.
void multiply(const Context& context, const Product* products, int64_t count);

inline void multiply(const Context& context, const Product& product) {
  multiply(context, &product, 1);
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_H_
