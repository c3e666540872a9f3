// The search follows torch_npu's, so that both take an operator from the same library.
#include "cann.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <sstream>
#include <vector>

namespace uo::cann {
namespace {

using Names = std::vector<std::string>;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

Names split(const std::string& text, char separator) {
  Names parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

// The folders of the custom operator packages, in order of priority.
Names vendor_folders() {
  Names folders = split(variable("ASCEND_CUSTOM_OPP_PATH"), ':');
  const std::string opp = variable("ASCEND_OPP_PATH");
  if (opp.empty()) return folders;
  const std::string key = "load_priority=";
  std::ifstream config(opp + "/vendors/config.ini");
  for (std::string line; std::getline(config, line);) {
    if (line.compare(0, key.size(), key) != 0) continue;
    for (const std::string& name : split(line.substr(key.size()), ',')) {
      folders.push_back(opp + "/vendors/" + name);
    }
    break;
  }
  return folders;
}

Names built_in_libraries() {
  Names names;
  const std::string home = variable("ASCEND_HOME_PATH");
  const auto close = [](DIR* folder) { closedir(folder); };
  const std::unique_ptr<DIR, decltype(close)> folder(
      home.empty() ? nullptr : opendir((home + "/lib64").c_str()), close);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (fnmatch("libopapi_*.so", entry->d_name, 0) == 0) names.push_back(entry->d_name);
  }
  names.insert(names.end(),
               {"libopapi.so", "libaclnn_ops_infer.so", "libaclnn_ops_train.so", "libaclnn_math.so",
                "libaclnn_sparse.so", "libaclnn_fft.so", "libaclnn_rand.so"});
  return names;
}

// Opens libraries and never closes them. Records each library that exists but cannot be used.
class Opener {
 public:
  void* vendor(const std::string& folder) {
    const std::string path = folder + "/op_api/lib/libcust_opapi.so";
    struct stat file;
    if (stat(path.c_str(), &file) != 0) return nullptr;
    if (file.st_uid == 0 || file.st_uid == geteuid()) return open(path);
    problems_ += "; " + path + " was skipped, because it belongs to another user";
    return nullptr;
  }

  // Try the bare name first, because that finds the copy that the framework has already loaded.
  void* built_in(const std::string& name) {
    if (void* library = dlopen(name.c_str(), RTLD_LAZY)) return library;
    const std::string home = variable("ASCEND_HOME_PATH");
    const std::string path = home + "/lib64/" + name;
    return !home.empty() && access(path.c_str(), F_OK) == 0 ? open(path) : nullptr;
  }

  const std::string& problems() const { return problems_; }

 private:
  void* open(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_LAZY);
    if (!library) problems_ += "; " + path + " did not load: " + dlerror();
    return library;
  }

  std::string problems_;
};

// The first library that has both phases of `name`.
void* search(const std::string& name, std::string& reason) {
  Opener opener;
  bool any = false;
  const auto defines = [&](void* library) {
    any = any || library;
    return library && dlsym(library, name.c_str()) &&
           dlsym(library, (name + "GetWorkspaceSize").c_str());
  };
  for (const std::string& folder : vendor_folders()) {
    if (void* library = opener.vendor(folder); defines(library)) return library;
  }
  for (const std::string& file : built_in_libraries()) {
    if (void* library = opener.built_in(file); defines(library)) return library;
  }
  reason = any ? name + " is neither in CANN's libraries nor on ASCEND_CUSTOM_OPP_PATH"
               : name + " needs CANN, which was not found: source its set_env.sh";
  reason += opener.problems();
  return nullptr;
}

// Fills `api`, and returns the name of a required function that is missing, or null.
const char* load_api(void* library, Api& api) {
  const char* missing = nullptr;
  // dlsym also searches a library's dependencies, so this is the copy that the operator uses.
  const auto load = [&](auto& slot, const char* name, bool required = true) {
    void* symbol = dlsym(library, name);
    if (!symbol) {
      if (void* base = Opener().built_in("libnnopbase.so")) symbol = dlsym(base, name);
    }
    slot = reinterpret_cast<std::remove_reference_t<decltype(slot)>>(symbol);
    if (required && !symbol) missing = name;
  };
  load(api.create_tensor, "aclCreateTensor");
  load(api.create_scalar, "aclCreateScalar");
  load(api.create_int_array, "aclCreateIntArray");
  load(api.create_float_array, "aclCreateFloatArray");
  load(api.create_bool_array, "aclCreateBoolArray");
  load(api.create_tensor_list, "aclCreateTensorList");
  load(api.destroy_tensor, "aclDestroyTensor");
  load(api.destroy_scalar, "aclDestroyScalar");
  load(api.destroy_int_array, "aclDestroyIntArray");
  load(api.destroy_float_array, "aclDestroyFloatArray");
  load(api.destroy_bool_array, "aclDestroyBoolArray");
  load(api.destroy_tensor_list, "aclDestroyTensorList");
  load(api.create_scalar_list, "aclCreateScalarList", false);
  load(api.destroy_scalar_list, "aclDestroyScalarList", false);
  load(api.destroy_executor, "aclDestroyAclOpExecutor", false);
  load(api.get_view_shape, "aclGetViewShape", false);
  load(api.enter_arena, "InitHugeMemThreadLocal", false);
  load(api.leave_arena, "UnInitHugeMemThreadLocal", false);
  load(api.free_arena, "ReleaseHugeMem", false);
  if (!api.enter_arena || !api.leave_arena || !api.free_arena) {
    api.enter_arena = api.leave_arena = api.free_arena = nullptr;
  }
  load(api.drop_cache_key, "UnInitPTACacheThreadLocal", false);
  api.recent_error = reinterpret_cast<const char* (*)()>(runtime_symbol("aclGetRecentErrMsg"));
  return missing;
}

// Plans and queued work point at these until the process ends, so they are never freed.
struct Found {
  Function function{};
  std::string name, library;
  const Found* next = nullptr;
};

// A lock-free list, so a fork cannot leave it locked. At worst, a race adds a function twice.
std::atomic<const Found*> found{nullptr};

}  // namespace

const Function* find_function(const std::string& name, std::string& reason) {
  void* library = search(name, reason);
  if (!library) return nullptr;
  void* plan = dlsym(library, (name + "GetWorkspaceSize").c_str());
  for (const Found* known = found.load(); known; known = known->next) {
    if (known->function.plan == plan && known->name == name) return &known->function;
  }

  auto entry = std::make_unique<Found>();
  Function& function = entry->function;
  if (const char* missing = load_api(library, function.api)) {
    reason = name + " needs " + missing + " from libnnopbase.so, which was not found";
    return nullptr;
  }
  Dl_info info{};
  entry->name = name;
  entry->library = dladdr(plan, &info) && info.dli_fname ? info.dli_fname : "";
  function.struct_size = sizeof(UoAclnnFunction);
  function.name = entry->name.c_str();
  function.library = entry->library.c_str();
  function.plan = plan;
  function.launch = reinterpret_cast<decltype(function.launch)>(dlsym(library, function.name));
  entry->next = found.load();
  while (!found.compare_exchange_weak(entry->next, entry.get())) {
  }
  return &entry.release()->function;
}

void* runtime_symbol(const char* name) {
  for (const char* file : {"libacl_rt.so", "libascendcl.so"}) {
    void* library = Opener().built_in(file);
    if (void* symbol = library ? dlsym(library, name) : nullptr) return symbol;
  }
  return nullptr;
}

}  // namespace uo::cann

// For the Python side, which asks the runtime for the SoC's name and the number of devices.
extern "C" UO_EXPORT void* uo_acl_runtime_symbol(const char* name) try {
  return uo::cann::runtime_symbol(name);
} catch (const std::exception&) {
  return nullptr;
}
