// The dtype-independent parts of the drivers, compiled once for all the built-in kernels.
#include <unified_ops/kernel.h>

namespace uo::detail {

template void run_elements(const Context&, ElementLoop, const void*, const Tensor*, int);
template void run_row_driver(const Context&, RowLoop, const void*, const RowOperand*, int, int64_t,
                             const Tensor*, int);

}  // namespace uo::detail
