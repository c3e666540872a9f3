// The core of the matrix products, compiled once for all the built-in kernels.
#include <unified_ops/product/driver.h>
