// Legacy operators. An operator that has a double reaches it through the ACLNN function
// aclnnLegacy: see legacy.py. Identity, which torch_npu uses to cast a format before CANN 9.1, is
// implemented here and needs no double.
#include <aclnn/acl_meta.h>
#include <aclsim.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>

#include "runtime.h"

namespace aclsim {
namespace {

constexpr int kUnsupported = 500002;
using Shape = std::vector<int64_t>;

struct Description {
  int dtype;
  Shape shape;
  int origin;
  int format;  // `format` and `stored` describe the layout in memory.
  Shape stored;
  std::string name{};
  int placement = 0;
};

// The members of a JSON object, each `"name":["ListInt",value]`.
struct Attributes {
  std::string members;
};

// The operators that have a double.
struct Doubles {
  std::mutex mutex;
  std::set<std::string> types;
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

bool has_double(const char* type) {
  auto& doubles = immortal<Doubles>();
  std::lock_guard lock(doubles.mutex);
  return doubles.types.count(type);
}

std::string json(int64_t number) { return std::to_string(number); }

// JSON has no infinity, so a float travels as a string, with the digits that restore it.
std::string json_float(float number) {
  char text[32];
  std::snprintf(text, sizeof text, "\"%.9g\"", number);
  return text;
}

std::string json_string(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char letter : text) {
    char escaped[8];
    std::snprintf(escaped, sizeof escaped,
                  letter < ' ' || letter == '"' || letter == '\\' ? "\\u%04x" : "%c", letter);
    quoted += escaped;
  }
  return quoted + "\"";
}

template <class Item, class Write>
std::string json_list(int count, const Item* items, Write write) {
  std::string text;
  for (int i = 0; i < count; ++i) text += (i ? "," : "") + write(items[i]);
  return "[" + text + "]";
}

int set(Attributes* attributes, const char* function, const char* name, const char* kind,
        const std::string& value) {
  if (int status = enter(function)) return status;
  if (!attributes->members.empty()) attributes->members += ",";
  attributes->members += json_string(name) + ":[\"" + kind + "\"," + value + "]";
  return 0;
}

// The inputs, or the outputs, of a call.
struct Side {
  int count;
  const Description* const* tensors;
  const Buffer* const* buffers;

  // The fields that an aclTensor cannot hold, as JSON.
  std::string details() const {
    int index = 0;
    return json_list(count, tensors, [&](const Description* tensor) {
      return "[" + json_string(tensor->name) + "," + json(tensor->origin) + "," +
             json(tensor->placement) + "," + json(buffers[index++]->bytes) + "]";
    });
  }

  // An input on the host is read at once, into device memory that is added to `copies`.
  aclTensorList* as_list(std::vector<void*>& copies) const {
    std::vector<const aclTensor*> members(count, nullptr);
    for (int i = 0; i < count; ++i) {
      const Description& tensor = *tensors[i];
      if (tensor.dtype == ACL_DT_UNDEFINED) continue;
      void* data = buffers[i]->data;
      if (tensor.placement && data && buffers[i]->bytes &&
          aclrtMalloc(&data, buffers[i]->bytes, ACL_MEM_MALLOC_HUGE_FIRST) == 0) {
        copies.push_back(std::memcpy(data, buffers[i]->data, buffers[i]->bytes));
      }
      Shape strides(tensor.shape.size(), 1);
      for (size_t d = strides.size(); d-- > 1;) strides[d - 1] = strides[d] * tensor.shape[d];
      members[i] = ACLSIM_FIND(aclCreateTensor)(
          tensor.shape.data(), tensor.shape.size(), static_cast<aclDataType>(tensor.dtype),
          strides.data(), 0, static_cast<aclFormat>(tensor.format), tensor.stored.data(),
          tensor.stored.size(), data);
    }
    return ACLSIM_FIND(aclCreateTensorList)(members.data(), members.size());
  }
};

int run_double(const char* type, const Side& inputs, const Attributes* attributes,
               const Side& outputs, aclrtStream stream) {
  using Plan =
      int(const char*, const char*, aclTensorList*, aclTensorList*, uint64_t*, aclOpExecutor**);
  using Launch = int(void*, uint64_t, aclOpExecutor*, aclrtStream);
  const std::string call = "[" + inputs.details() + ",{" + (attributes ? attributes->members : "") +
                           "}," + outputs.details() + "]";
  std::vector<void*> copies;
  aclTensorList* const lists[] = {inputs.as_list(copies), outputs.as_list(copies)};
  uint64_t workspace = 0;
  aclOpExecutor* executor = nullptr;
  int status = find<Plan>("aclnnLegacyGetWorkspaceSize")(type, call.c_str(), lists[0], lists[1],
                                                         &workspace, &executor);
  if (status == 0) status = find<Launch>("aclnnLegacy")(nullptr, 0, executor, stream);
  for (aclTensorList* list : lists) ACLSIM_FIND(aclDestroyTensorList)(list);
  for (void* copy : copies) aclsimFreeAsync(copy, stream);
  return status;
}

}  // namespace
}  // namespace aclsim

using namespace aclsim;

ACLSIM_EXPORT void aclsimAddLegacy(const char* type) {
  auto& doubles = immortal<Doubles>();
  std::lock_guard lock(doubles.mutex);
  doubles.types.insert(type);
}

ACLSIM_EXPORT Description* aclCreateTensorDesc(int dtype, int rank, const int64_t* dims,
                                               int format) {
  if (enter(__func__)) return nullptr;
  return new Description{dtype, {dims, dims + rank}, format, format, {dims, dims + rank}};
}
ACLSIM_EXPORT void aclDestroyTensorDesc(const Description* tensor) {
  enter(__func__);
  delete tensor;
}
// torch_npu asks for these as it reports a failure.
ACLSIM_EXPORT int aclGetTensorDescType(const Description* tensor) { return tensor->dtype; }
ACLSIM_EXPORT int aclGetTensorDescFormat(const Description* tensor) { return tensor->format; }
ACLSIM_EXPORT size_t aclGetTensorDescNumDims(const Description* tensor) {
  return tensor->shape.size();
}
ACLSIM_EXPORT aclError aclGetTensorDescDimV2(const Description* tensor, size_t dim, int64_t* size) {
  return dim < tensor->shape.size() ? (*size = tensor->shape[dim], 0) : ACL_ERROR_INVALID_PARAM;
}
ACLSIM_EXPORT void aclSetTensorDescName(Description* tensor, const char* name) {
  tensor->name = name;
}
ACLSIM_EXPORT aclError aclSetTensorPlaceMent(Description* tensor, int placement) {
  return tensor->placement = placement, 0;
}
// The data is ignored here, because the input's buffer holds it too.
ACLSIM_EXPORT aclError aclSetTensorConst(Description* tensor, void*, size_t) {
  return tensor->placement = 1, 0;
}
ACLSIM_EXPORT aclError aclSetTensorFormat(Description* tensor, int format) {
  return tensor->format = format, 0;
}
ACLSIM_EXPORT aclError aclSetTensorShape(Description* tensor, int rank, const int64_t* dims) {
  return tensor->stored.assign(dims, dims + rank), 0;
}

ACLSIM_EXPORT Buffer* aclCreateDataBuffer(char* data, size_t bytes) {
  return enter(__func__) ? nullptr : new Buffer{data, bytes};
}
ACLSIM_EXPORT aclError aclDestroyDataBuffer(const Buffer* buffer) {
  return delete buffer, enter(__func__);
}

ACLSIM_EXPORT Attributes* aclopCreateAttr() { return enter(__func__) ? nullptr : new Attributes; }
ACLSIM_EXPORT void aclopDestroyAttr(const Attributes* attributes) {
  enter(__func__);
  delete attributes;
}

#define ACLSIM_ATTRIBUTE(Kind, Type, write)                                                   \
  ACLSIM_EXPORT aclError aclopSetAttr##Kind(Attributes* all, const char* name, Type value) {  \
    return set(all, __func__, name, #Kind, write(value));                                     \
  }                                                                                           \
  ACLSIM_EXPORT aclError aclopSetAttrList##Kind(Attributes* all, const char* name, int count, \
                                                Type const* values) {                         \
    return set(all, __func__, name, "List" #Kind, json_list(count, values, write));           \
  }
ACLSIM_ATTRIBUTE(Bool, uint8_t, json)
ACLSIM_ATTRIBUTE(Int, int64_t, json)
ACLSIM_ATTRIBUTE(DataType, int, json)
ACLSIM_ATTRIBUTE(Float, float, json_float)
ACLSIM_ATTRIBUTE(String, const char*, json_string)

ACLSIM_EXPORT aclError aclopSetAttrListListInt(Attributes* all, const char* name, int count,
                                               const int* lengths, const int64_t* const* rows) {
  const auto write = [&](const int64_t* row) { return json_list(*lengths++, row, json); };
  return set(all, __func__, name, "ListListInt", json_list(count, rows, write));
}

ACLSIM_EXPORT aclError aclopCompileAndExecute(const char* type, int inputs,
                                              const Description* const* input_tensors,
                                              const Buffer* const* input_buffers, int outputs,
                                              const Description* const* output_tensors,
                                              const Buffer* const* output_buffers,
                                              const Attributes* attributes, int, int, const char*,
                                              aclrtStream stream) {
  if (int status = enter(__func__)) return status;
  const std::string name = std::string("the legacy operator ") + type;
  if (has_double(type)) {
    if (int status = check_not_capturing(name, stream)) return status;
    return run_double(type, {inputs, input_tensors, input_buffers}, attributes,
                      {outputs, output_tensors, output_buffers}, stream);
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
