// Legacy operators. Identity is how torch_npu casts a format before CANN 9.1. Any other, Foo, is
// simulated if there is a double aclnnLegacyFoo, of the inputs, the attributes and the outputs.
#include <aclnn/acl_meta.h>
#include <aclsim.h>
#include <dlfcn.h>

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

// Those that are whole numbers, as in "axis=1 descending=0 ".
struct Attributes {
  std::string text;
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

// A function of the library that has the doubles, or of one that it depends on; or null.
template <class Function>
Function* find(const std::string& name) {
  for (const char* file : {"libopapi.so", "libopapi_math.so"}) {
    void* library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    if (library) return reinterpret_cast<Function*>(dlsym(library, name.c_str()));
  }
  return nullptr;
}

#define ACLSIM_FIND(function) find<decltype(function)>(#function)

// An input may be on the host. It is copied at once, to memory that is added to `copies`.
aclTensorList* as_list(int count, const Description* const* tensors, const Buffer* const* buffers,
                       std::vector<void*>& copies) {
  std::vector<const aclTensor*> members;
  for (int i = 0; i < count; ++i) {
    const Description& tensor = *tensors[i];
    void* data = buffers[i]->data;
    const auto block = find_block(data);
    if (data && buffers[i]->bytes && !(block && block->on_device()) &&
        aclrtMalloc(&data, buffers[i]->bytes, ACL_MEM_MALLOC_HUGE_FIRST) == 0) {
      copies.push_back(std::memcpy(data, buffers[i]->data, buffers[i]->bytes));
    }
    const int64_t elements = product(tensor.shape);
    Shape strides(tensor.shape.size(), 1);
    for (size_t d = strides.size(); d-- > 1;) strides[d - 1] = strides[d] * tensor.shape[d];
    members.push_back(ACLSIM_FIND(aclCreateTensor)(
        tensor.shape.data(), tensor.shape.size(), static_cast<aclDataType>(tensor.dtype),
        strides.data(), 0, static_cast<aclFormat>(tensor.format), &elements, 1, data));
  }
  return ACLSIM_FIND(aclCreateTensorList)(members.data(), members.size());
}

int run_double(const std::string& function, aclTensorList* inputs, const Attributes* attributes,
               aclTensorList* outputs, aclrtStream stream) {
  using Plan = int(aclTensorList*, const char*, aclTensorList*, uint64_t*, aclOpExecutor**);
  using Launch = int(void*, uint64_t, aclOpExecutor*, aclrtStream);
  uint64_t workspace = 0;
  aclOpExecutor* executor = nullptr;
  int status = find<Plan>(function + "GetWorkspaceSize")(
      inputs, attributes ? attributes->text.c_str() : "", outputs, &workspace, &executor);
  if (status == 0) status = find<Launch>(function)(nullptr, 0, executor, stream);
  for (aclTensorList* list : {inputs, outputs}) ACLSIM_FIND(aclDestroyTensorList)(list);
  return status;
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
// The data comes again in the input's buffer.
ACLSIM_EXPORT aclError aclSetTensorConst(Description*, void*, size_t) { return 0; }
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

ACLSIM_EXPORT Attributes* aclopCreateAttr() { return new Attributes; }
ACLSIM_EXPORT void aclopDestroyAttr(const Attributes* attributes) { delete attributes; }
ACLSIM_EXPORT aclError aclopSetAttrInt(Attributes* attributes, const char* name, int64_t value) {
  attributes->text += std::string(name) + "=" + std::to_string(value) + " ";
  return 0;
}
ACLSIM_EXPORT aclError aclopSetAttrBool(Attributes* attributes, const char* name, uint8_t value) {
  return aclopSetAttrInt(attributes, name, value);
}
// No double reads any other kind. They are taken, so that an operator fails by its own name.
#define ACLSIM_ATTRIBUTE(type) \
  ACLSIM_EXPORT aclError aclopSetAttr##type() { return 0; }
ACLSIM_ATTRIBUTE(DataType)
ACLSIM_ATTRIBUTE(Float)
ACLSIM_ATTRIBUTE(String)
ACLSIM_ATTRIBUTE(ListBool)
ACLSIM_ATTRIBUTE(ListFloat)
ACLSIM_ATTRIBUTE(ListInt)
ACLSIM_ATTRIBUTE(ListDataType)
ACLSIM_ATTRIBUTE(ListString)
ACLSIM_ATTRIBUTE(ListListInt)

ACLSIM_EXPORT aclError aclopCompileAndExecute(const char* type, int inputs,
                                              const Description* const* input_tensors,
                                              const Buffer* const* input_buffers, int outputs,
                                              const Description* const* output_tensors,
                                              const Buffer* const* output_buffers,
                                              const Attributes* attributes, int, int, const char*,
                                              aclrtStream stream) {
  if (int status = enter(__func__)) return status;
  const std::string name = std::string("the legacy operator ") + type;
  if (const std::string function = std::string("aclnnLegacy") + type; find<void()>(function)) {
    if (int status = check_not_capturing(name, stream)) return status;
    std::vector<void*> copies;
    const int status =
        run_double(function, as_list(inputs, input_tensors, input_buffers, copies), attributes,
                   as_list(outputs, output_tensors, output_buffers, copies), stream);
    for (void* copy : copies) aclsimFreeAsync(copy, stream);
    return status;
  }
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
