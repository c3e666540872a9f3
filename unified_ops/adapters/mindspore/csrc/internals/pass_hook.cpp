// A pass for MindSpore's compiler that only calls a function, which `uo_set_pass` supplies later.
//
// A compilation runs only the passes that were registered before it began, and we learn that a
// graph needs the real pass only after that. So this hook is registered on import. It skips the
// headers of the IR, so that it builds quickly.
#include <atomic>
#include <memory>

#define MINDSPORE_CORE_IR_ANF_H_
#define MINDSPORE_CORE_UTILS_TRACE_BASE_H_
namespace mindspore {
using FuncGraphPtr = std::shared_ptr<class FuncGraph>;
}

#include "include/utils/custom_pass/custom_pass_plugin.h"

namespace {

using Work = bool (*)(const mindspore::FuncGraphPtr&);
std::atomic<Work> work{nullptr};

struct Hook : mindspore::opt::Pass {
  bool Run(const mindspore::FuncGraphPtr& graph) override { return work && work.load()(graph); }
};

struct UnifiedOps : mindspore::opt::CustomPassPlugin {
  std::string GetPluginName() const override { return "unified_ops"; }
  std::vector<std::string> GetAvailablePassNames() const override { return {"unified_ops"}; }
  mindspore::opt::PassPtr CreatePass(const std::string&) const override {
    return std::make_shared<Hook>();
  }
};

}  // namespace

EXPORT_CUSTOM_PASS_PLUGIN(UnifiedOps)

extern "C" void uo_set_pass(Work function) { work = function; }
