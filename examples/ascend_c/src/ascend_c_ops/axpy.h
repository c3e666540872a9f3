// Declarations shared by the host code and the device code. Both compilers read this plain C++.
#pragma once

#include <cstdint>

// How one call is divided among the cores. It is passed by value as an argument of the launch, so
// it needs no separate copy to the device, and a graph can capture it.
struct AxpyTiling {
  uint64_t total;     // Elements in the whole tensor.
  uint64_t per_core;  // Elements for each core but the last, which takes the rest.
  uint32_t tile;      // Elements that a core holds at a time.
  float alpha;
};

enum class AxpyType { kFloat32, kFloat16, kBFloat16 };

// axpy.asc exports these.
extern "C" {
// Stores the number of vector cores that this thread may use. Returns CANN's status.
int axpy_vector_cores(uint32_t* cores);
void axpy_launch(AxpyType type, uint32_t cores, void* stream, void* x, void* y, void* out,
                 AxpyTiling tiling);
}
