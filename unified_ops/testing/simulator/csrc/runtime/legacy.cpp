// Legacy operators. Only Identity is simulated: it is how torch_npu casts a format before CANN 9.1.
#include <cstring>

#include "runtime.h"

namespace aclsim {
namespace {

constexpr int kUnsupported = 500002;
using Shape = std::vector<int64_t>;

struct Description {
  int dtype;
  Shape shape;
  int format;  // This and `stored` are those of the memory.
  Shape stored;
};

struct Buffer {
  char* data;
  size_t bytes;
};

int64_t product(const Shape& shape) {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

bool is_simulated(const Description& tensor) {
  if (tensor.format == ACL_FORMAT_FRACTAL_NZ) return tensor.shape.size() >= 2;
  for (int plain : {ACL_FORMAT_ND, ACL_FORMAT_NCHW, ACL_FORMAT_NCDHW, ACL_FORMAT_NCL}) {
    if (tensor.format == plain) return true;
  }
  return false;
}

// Where the element of that row-major index is stored. FRACTAL_NZ stores
// [..., columns of tiles, rows of tiles, height of a tile, width of a tile].
int64_t place(const Description& tensor, int64_t index) {
  if (tensor.format != ACL_FORMAT_FRACTAL_NZ) return index;
  const int64_t rows = tensor.shape.end()[-2], columns = tensor.shape.back();
  const int64_t across = tensor.stored.end()[-4], width = tensor.stored.back();
  const int64_t padded_rows = tensor.stored.end()[-3] * tensor.stored.end()[-2];
  const int64_t batch = index / (rows * columns), row = index / columns % rows;
  const int64_t column = index % columns;
  return ((batch * across + column / width) * padded_rows + row) * width + column % width;
}

void cast(const Description& from, Buffer source, const Description& to, Buffer target) {
  const size_t size = source.bytes / product(from.stored);
  std::memset(target.data, 0, target.bytes);
  for (int64_t i = 0, count = product(from.shape); i < count; ++i) {
    std::memcpy(target.data + place(to, i) * size, source.data + place(from, i) * size, size);
  }
}

}  // namespace
}  // namespace aclsim

using namespace aclsim;

ACLSIM_EXPORT Description* aclCreateTensorDesc(int dtype, int rank, const int64_t* dims,
                                               int format) {
  return new Description{dtype, {dims, dims + rank}, format, {dims, dims + rank}};
}
ACLSIM_EXPORT void aclDestroyTensorDesc(const Description* tensor) { delete tensor; }
ACLSIM_EXPORT void aclSetTensorDescName(Description*, const char*) {}
ACLSIM_EXPORT aclError aclSetTensorPlaceMent(Description*, int) { return 0; }
ACLSIM_EXPORT aclError aclSetTensorFormat(Description* tensor, int format) {
  return tensor->format = format, 0;
}
ACLSIM_EXPORT aclError aclSetTensorShape(Description* tensor, int rank, const int64_t* dims) {
  return tensor->stored.assign(dims, dims + rank), 0;
}

ACLSIM_EXPORT Buffer* aclCreateDataBuffer(char* data, size_t bytes) {
  return new Buffer{data, bytes};
}
ACLSIM_EXPORT aclError aclDestroyDataBuffer(const Buffer* buffer) { return delete buffer, 0; }

// Identity has no attribute. Those of another operator are taken, so that it fails by its own name.
ACLSIM_EXPORT char* aclopCreateAttr() { return new char; }
ACLSIM_EXPORT void aclopDestroyAttr(const char* attributes) { delete attributes; }
#define ACLSIM_ATTRIBUTE(type) \
  ACLSIM_EXPORT aclError aclopSetAttr##type() { return 0; }
ACLSIM_ATTRIBUTE(Bool)
ACLSIM_ATTRIBUTE(DataType)
ACLSIM_ATTRIBUTE(Float)
ACLSIM_ATTRIBUTE(Int)
ACLSIM_ATTRIBUTE(String)
ACLSIM_ATTRIBUTE(ListBool)
ACLSIM_ATTRIBUTE(ListFloat)
ACLSIM_ATTRIBUTE(ListInt)
ACLSIM_ATTRIBUTE(ListListInt)

ACLSIM_EXPORT aclError aclopCompileAndExecute(const char* type, int inputs,
                                              const Description* const* input_tensors,
                                              const Buffer* const* input_buffers, int outputs,
                                              const Description* const* output_tensors,
                                              const Buffer* const* output_buffers, const void*, int,
                                              int, const char*, aclrtStream stream) {
  if (int status = enter(__func__)) return status;
  const std::string name = std::string("the legacy operator ") + type;
  if (std::strcmp(type, "Identity") != 0 || inputs != 1 || outputs != 1) {
    return refuse(kUnsupported, name + " is not simulated");
  }
  const Description from = *input_tensors[0], to = *output_tensors[0];
  const Buffer source = *input_buffers[0], target = *output_buffers[0];
  if (!is_simulated(from) || !is_simulated(to) || from.dtype != to.dtype ||
      product(from.shape) != product(to.shape)) {
    return refuse(kUnsupported, name + " is not simulated from format " +
                                    std::to_string(from.format) + " to " +
                                    std::to_string(to.format));
  }
  if (int status = check_not_capturing(name, stream)) return status;
  if (product(from.shape) == 0) return 0;
  return enqueue(
      name, stream,
      {{"its input", source.data, source.bytes}, {"its output", target.data, target.bytes}},
      [=] { cast(from, source, to, target); });
}
