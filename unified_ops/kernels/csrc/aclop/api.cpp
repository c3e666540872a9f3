#include "api.h"

#include <dlfcn.h>
#include <unified_ops/kernel/error.h>

#include <cstdlib>
#include <string>
#include <type_traits>

#include "../aclnn/cann.h"

namespace uo::aclop {
namespace {

// Try the bare name first, because that finds the copy that the framework has already loaded.
void* open_compiler() {
  const std::string name = "libacl_op_compiler.so";
  if (void* library = dlopen(name.c_str(), RTLD_LAZY)) return library;
  const char* home = std::getenv("ASCEND_HOME_PATH");
  return home ? dlopen((home + ("/lib64/" + name)).c_str(), RTLD_LAZY) : nullptr;
}

Api load() {
  void* compiler = open_compiler();
  // The library that defines the tensor description functions differs between releases. The
  // compiler library always depends on it, so dlsym finds them from there.
  const auto find = [&](auto& slot, const char* name, bool required = true) {
    void* symbol = compiler ? dlsym(compiler, name) : nullptr;
    if (!symbol) symbol = cann::runtime_symbol(name);
    if (!symbol && required) {
      fail(UO_NOT_IMPLEMENTED_ERROR,
           "a legacy operator needs %s from CANN's libacl_op_compiler.so, which was not found: "
           "source CANN's set_env.sh",
           name);
    }
    slot = reinterpret_cast<std::remove_reference_t<decltype(slot)>>(symbol);
  };
  Api found{};
  find(found.execute, "aclopCompileAndExecute");
  find(found.create_description, "aclCreateTensorDesc");
  find(found.set_name, "aclSetTensorDescName");
  find(found.set_format, "aclSetTensorFormat");
  find(found.set_shape, "aclSetTensorShape");
  find(found.set_placement, "aclSetTensorPlaceMent");
  find(found.destroy_description, "aclDestroyTensorDesc");
  find(found.create_buffer, "aclCreateDataBuffer");
  find(found.destroy_buffer, "aclDestroyDataBuffer");
  find(found.create_attributes, "aclopCreateAttr");
  find(found.set_bool, "aclopSetAttrBool");
  find(found.set_int, "aclopSetAttrInt");
  find(found.set_float, "aclopSetAttrFloat");
  find(found.set_string, "aclopSetAttrString");
  find(found.set_dtype, "aclopSetAttrDataType");
  find(found.set_bools, "aclopSetAttrListBool");
  find(found.set_ints, "aclopSetAttrListInt");
  find(found.set_floats, "aclopSetAttrListFloat");
  find(found.set_int_rows, "aclopSetAttrListListInt");
  find(found.destroy_attributes, "aclopDestroyAttr");
  find(found.copy, "aclrtMemcpyAsync");
  find(found.recent_error, "aclGetRecentErrMsg", false);
  return found;
}

}  // namespace

const Api& api() {
  static const Api loaded = load();
  return loaded;
}

void check(int status, const char* what) {
  if (status == 0) return;
  std::string message = std::string(what) + " failed with status " + std::to_string(status);
  const char* text = api().recent_error ? api().recent_error() : nullptr;
  if (text && *text) message += std::string(". CANN says: ") + text;
  throw Error(UO_RUNTIME_ERROR, message.c_str());
}

}  // namespace uo::aclop

// For the Python side. Returns null if legacy operators can be called. Otherwise returns the
// reason, which is valid until this thread calls again.
extern "C" UO_EXPORT const char* uo_aclop_problem() try {
  uo::aclop::api();
  return nullptr;
} catch (const std::exception& error) {
  thread_local char reason[256];
  std::snprintf(reason, sizeof reason, "%s", error.what());
  return reason;
}
