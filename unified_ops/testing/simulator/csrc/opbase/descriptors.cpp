// Descriptors: tensors, scalars, arrays and lists. Python checks their contents in phase 1.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "handles.h"

namespace aclsim {
namespace {

const char* kind_name(Kind kind) {
  static const char* const names[] = {"aclTensor",     "aclScalar",    "aclIntArray",
                                      "aclFloatArray", "aclBoolArray", "aclTensorList",
                                      "aclScalarList", "aclOpExecutor"};
  return names[static_cast<int>(kind)];
}

// 0 for a dtype that the simulator does not know.
size_t bits_of(int dtype) {
  static const std::map<int, size_t> bits = {
      {ACL_FLOAT, 32},      {ACL_FLOAT16, 16},     {ACL_INT8, 8},          {ACL_INT32, 32},
      {ACL_UINT8, 8},       {ACL_INT16, 16},       {ACL_UINT16, 16},       {ACL_UINT32, 32},
      {ACL_INT64, 64},      {ACL_UINT64, 64},      {ACL_DOUBLE, 64},       {ACL_BOOL, 8},
      {ACL_COMPLEX64, 64},  {ACL_COMPLEX128, 128}, {ACL_BF16, 16},         {ACL_INT4, 4},
      {ACL_HIFLOAT8, 8},    {ACL_FLOAT8_E5M2, 8},  {ACL_FLOAT8_E4M3FN, 8}, {ACL_FLOAT8_E8M0, 8},
      {ACL_FLOAT4_E2M1, 4}, {ACL_FLOAT4_E1M2, 4}};
  const auto found = bits.find(dtype);
  return found == bits.end() ? 0 : found->second;
}

template <class Integer>
std::string json_list(const Integer* values, uint64_t size) {
  std::string text = "[";
  for (uint64_t i = 0; values && i < size; ++i) text += (i ? "," : "") + std::to_string(values[i]);
  return text + "]";
}

// Floats and strings travel as their bytes, which is exact and needs no escaping.
std::string json_bytes(const void* data, size_t size) {
  return json_list(static_cast<const uint8_t*>(data), size);
}

// It is inlined so that the return address is that of the exported function.
template <class Handle>
[[gnu::always_inline]] inline Handle* create(const char* function, Kind kind, std::string json,
                                             Object object = {}) {
  if (enter(function)) return nullptr;
  object.creator = __builtin_return_address(0);
  object.kind = kind;
  object.json = std::move(json);
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  return static_cast<Handle*>(handles.add(std::move(object)));
}

aclnnStatus destroy(const std::string& function, const void* handle, Kind kind) {
  if (int status = enter(function)) return status;
  if (!handle) return 0;
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  const Object* object = handles.find(function + ": the handle", handle, kind);
  if (!object) return kInvalidArgument;
  for (const Argument& member : object->parts) {
    if (member.pointer && handles.find(function + ": a member", member.pointer, member.kind)) {
      handles.objects.erase(member.pointer);
    }
  }
  handles.objects.erase(handle);
  return 0;
}

}  // namespace

void* Handles::add(Object object) {
  void* handle = reinterpret_cast<void*>(last += 16);
  if ((object.arena = current_arena())) in_arenas.emplace(object.arena, handle);
  objects[handle] = std::move(object);
  return handle;
}

bool Handles::is_trusted(const Object& object) const {
  Dl_info library{};
  if (trusted_folders.empty() || !dladdr(object.creator, &library)) return false;
  const std::string path = library.dli_fname;
  return std::any_of(trusted_folders.begin(), trusted_folders.end(),
                     [&](const std::string& folder) { return path.rfind(folder + "/", 0) == 0; });
}

Object* Handles::find(const std::string& user, const void* handle, Kind kind) {
  const auto found = objects.find(handle);
  if (found != objects.end() && found->second.kind == kind) return &found->second;
  const auto number = reinterpret_cast<uintptr_t>(handle);
  const std::string wanted = kind_name(kind);
  if (found != objects.end()) {
    violation(0, user + " is an " + kind_name(found->second.kind) + ", not an " + wanted);
  } else if (number > 0 && number <= last && number % 16 == 0) {
    violation(0, user + " is an " + wanted + " that has been destroyed or used up");
  } else {
    violation(0, user + " is not an " + wanted);
  }
  return nullptr;
}

std::string Handles::describe(const std::string& function, const std::string& what,
                              const Argument& argument, std::vector<Access>& accesses) {
  if (argument.kind == Kind::kInteger) return std::to_string(argument.integer);
  if (argument.kind == Kind::kReal) return json_bytes(&argument.real, sizeof(double));
  if (!argument.pointer) return "null";
  if (argument.kind == Kind::kString) {
    return json_bytes(argument.pointer, std::strlen(static_cast<const char*>(argument.pointer)));
  }
  const Object* object = find(function + ": " + what, argument.pointer, argument.kind);
  if (!object) return {};
  if (argument.kind == Kind::kTensor) {
    if (!object->empty) accesses.push_back({what, object->data, object->storage_bytes});
    const auto block = find_block(object->data);
    return "{" + object->json +
           ",\"handle\":" + std::to_string(reinterpret_cast<uintptr_t>(argument.pointer)) +
           ",\"address\":" + std::to_string(reinterpret_cast<uintptr_t>(object->data)) +
           ",\"on_device\":" + (block && block->on_device() ? "true}" : "false}");
  }
  if (argument.kind != Kind::kTensorList && argument.kind != Kind::kScalarList) return object->json;
  std::string text;
  for (const Argument& member : object->parts) {
    const std::string part = describe(function, "a member of " + what, member, accesses);
    if (part.empty()) return {};
    text += (text.empty() ? "" : ",") + part;
  }
  return "[" + text + "]";
}

}  // namespace aclsim

using namespace aclsim;

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t* stride, int64_t offset, aclFormat format,
                           const int64_t* storageDims, uint64_t storageDimsNum, void* tensorData) {
  if ((viewDimsNum > 0 && !viewDims) || (storageDimsNum > 0 && !storageDims)) {
    violation(0, "aclCreateTensor: null dimensions, with a count above 0");
    return nullptr;
  }
  Object tensor;
  tensor.data = tensorData;
  tensor.shape.assign(viewDims, viewDims + viewDimsNum);
  tensor.empty = std::count(viewDims, viewDims + viewDimsNum, 0) > 0;
  size_t bits = bits_of(dataType);
  for (uint64_t i = 0; i < storageDimsNum; ++i) bits *= static_cast<size_t>(storageDims[i]);
  tensor.storage_bytes = (bits + 7) / 8;
  return create<aclTensor>(
      "aclCreateTensor", Kind::kTensor,
      "\"shape\":" + json_list(viewDims, viewDimsNum) +
          ",\"strides\":" + (stride ? json_list(stride, viewDimsNum) : "null") +
          ",\"offset\":" + std::to_string(offset) + ",\"dtype\":" + std::to_string(dataType) +
          ",\"format\":" + std::to_string(format) +
          ",\"storage_shape\":" + json_list(storageDims, storageDimsNum),
      std::move(tensor));
}

aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
  if (!value || bits_of(dataType) < 8) {
    violation(0,
              "aclCreateScalar: a null value, or no scalar's dtype: " + std::to_string(dataType));
    return nullptr;
  }
  return create<aclScalar>(
      "aclCreateScalar", Kind::kScalar,
      "[" + std::to_string(dataType) + "," + json_bytes(value, bits_of(dataType) / 8) + "]");
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  return create<aclIntArray>("aclCreateIntArray", Kind::kIntArray, json_list(value, size));
}

aclFloatArray* aclCreateFloatArray(const float* value, uint64_t size) {
  return create<aclFloatArray>("aclCreateFloatArray", Kind::kFloatArray,
                               json_bytes(value, size * sizeof(float)));
}

aclBoolArray* aclCreateBoolArray(const bool* value, uint64_t size) {
  return create<aclBoolArray>("aclCreateBoolArray", Kind::kBoolArray, json_bytes(value, size));
}

aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size) {
  Object list;
  if (value) list.parts.assign(value, value + size);
  return create<aclTensorList>("aclCreateTensorList", Kind::kTensorList,
                               std::to_string(list.parts.size()) + " members", list);
}

aclScalarList* aclCreateScalarList(const aclScalar* const* value, uint64_t size) {
  Object list;
  if (value) list.parts.assign(value, value + size);
  return create<aclScalarList>("aclCreateScalarList", Kind::kScalarList,
                               std::to_string(list.parts.size()) + " members", list);
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return destroy("aclDestroyTensor", tensor, Kind::kTensor);
}
aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
  return destroy("aclDestroyScalar", scalar, Kind::kScalar);
}
aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
  return destroy("aclDestroyIntArray", array, Kind::kIntArray);
}
aclnnStatus aclDestroyFloatArray(const aclFloatArray* array) {
  return destroy("aclDestroyFloatArray", array, Kind::kFloatArray);
}
aclnnStatus aclDestroyBoolArray(const aclBoolArray* array) {
  return destroy("aclDestroyBoolArray", array, Kind::kBoolArray);
}
aclnnStatus aclDestroyTensorList(const aclTensorList* array) {
  return destroy("aclDestroyTensorList", array, Kind::kTensorList);
}
aclnnStatus aclDestroyScalarList(const aclScalarList* array) {
  return destroy("aclDestroyScalarList", array, Kind::kScalarList);
}

aclnnStatus aclSetRawTensorAddr(aclTensor* tensor, void* addr) {
  if (int status = enter("aclSetRawTensorAddr")) return status;
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  Object* object = handles.find("aclSetRawTensorAddr: the handle", tensor, Kind::kTensor);
  if (!object) return kInvalidArgument;
  object->data = addr;
  return 0;
}

aclnnStatus aclGetRawTensorAddr(const aclTensor* tensor, void** addr) {
  if (int status = enter("aclGetRawTensorAddr")) return status;
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  const Object* object = handles.find("aclGetRawTensorAddr: the handle", tensor, Kind::kTensor);
  if (!object) return kInvalidArgument;
  *addr = object->data;
  return 0;
}

// The caller frees `*viewDims` with delete[].
ACLSIM_EXPORT aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** viewDims,
                                          uint64_t* viewDimsNum) {
  if (int status = enter("aclGetViewShape")) return status;
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  const Object* object = handles.find("aclGetViewShape: the handle", tensor, Kind::kTensor);
  if (!object) return kInvalidArgument;
  *viewDimsNum = object->shape.size();
  *viewDims = new int64_t[*viewDimsNum];
  std::copy(object->shape.begin(), object->shape.end(), *viewDims);
  return 0;
}

// An operator calls this once it knows a result's size. The tensor may already be destroyed.
ACLSIM_EXPORT void aclsimSetViewShape(const aclTensor* tensor, const int64_t* sizes, size_t rank) {
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  const auto found = handles.objects.find(tensor);
  if (found != handles.objects.end()) found->second.shape.assign(sizes, sizes + rank);
}

ACLSIM_EXPORT void aclsimTrust(const char* folder) {
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  handles.trusted_folders.emplace_back(folder);
}

// Turns every object that is still alive into a violation, and forgets it.
ACLSIM_EXPORT void aclsimReportLeaks() {
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  std::map<const void*, bool> trusted;  // by creator, since dladdr is slow
  for (auto next = handles.objects.begin(); next != handles.objects.end();) {
    const auto entry = next++;
    const Object& object = entry->second;
    if (!trusted.count(object.creator)) trusted[object.creator] = handles.is_trusted(object);
    if (trusted[object.creator]) continue;
    violation(0, std::string("leaked an ") + kind_name(object.kind) + ": " +
                     (object.kind == Kind::kExecutor ? object.name : object.json));
    handles.objects.erase(entry);
  }
}
