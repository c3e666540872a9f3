// The kernels of forms.py.
#include <unified_ops/kernel.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace {

void log(uo::Tensor x, std::string_view path, int64_t tag) {
  std::FILE* file = std::fopen(std::string(path).c_str(), "a");
  if (!file) uo::fail(UO_VALUE_ERROR, "'path' cannot be written");
  std::fprintf(file, "%d %g\n", static_cast<int>(tag), x.numel() ? *x.data<float>() : 0.0);
  std::fclose(file);
}
UO_KERNEL(log);

void logged(uo::Tensor x, std::string_view path, int64_t tag, uo::Tensor out) {
  log(x, path, tag);
  std::copy_n(x.data<float>(), x.numel(), out.data<float>());
}
UO_KERNEL(logged);

void jitter(uo::Tensor x, uo::Generator generator, uo::Tensor out) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.data<float>()[i] = x.data<float>()[i] * generator.uniform(i) + generator.uniform(i, 1);
  }
}
UO_KERNEL(jitter);

void positives(uo::Context& context, uo::Tensor x, uo::Tensor values, uo::Tensor places) {
  const float* data = x.data<float>();
  const int64_t count = std::count_if(data, data + x.numel(), [](float v) { return v > 0; });
  for (int64_t i = 0, next = 0; i < x.numel(); ++i) {
    if (!(data[i] > 0)) continue;
    values.data<float>()[next] = data[i];
    places.data<int64_t>()[next] = i / x.size(1);
    places.data<int64_t>()[count + next++] = i % x.size(1);
  }
  uo::shrink(context, values, {count});
  uo::shrink(context, places, {2, count});
}
UO_KERNEL(positives);

void summary(uo::Tensor x, uo::Tensor doubled, uo::Result<int64_t>, uo::Result<int64_t> positive,
             uo::Result<double> total, uo::Result<bool> any_negative) {
  const float *begin = x.data<float>(), *end = begin + x.numel();
  double sum = 0;
  for (int64_t i = 0; i < x.numel(); ++i) doubled.data<float>()[i] = 2 * begin[i], sum += begin[i];
  positive.set(std::count_if(begin, end, [](float v) { return v > 0; }));
  total.set(sum);
  any_negative.set(std::any_of(begin, end, [](float v) { return v < 0; }));
}
UO_KERNEL(summary);

void ramp(int64_t, double step, std::optional<UoDType>, uo::Tensor out) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data<float>()[i] = static_cast<float>(i * step);
}
UO_KERNEL(ramp);

void keep_first(uo::Tensor x, uo::List<int64_t> lengths, double scale, uo::Tensor out) {
  if (lengths.size() != x.size(0)) uo::fail(UO_VALUE_ERROR, "'lengths' needs one for each row");
  for (int64_t i = 0; i < x.numel(); ++i) {
    const bool kept = i % x.size(1) < lengths[i / x.size(1)];
    out.data<float>()[i] = kept ? static_cast<float>(x.data<float>()[i] * scale) : 0;
  }
}
UO_KERNEL(keep_first);

void step_(uo::List<uo::Tensor> params, uo::List<uo::Tensor> first, uo::List<uo::Tensor> second,
           uo::List<uo::Tensor> grads, double lr) {
  for (int64_t k = 0; k < params.size(); ++k) {
    for (int64_t i = 0; i < params[k].numel(); ++i) {
      const float g = grads[k].data<float>()[i];
      second[k].data<float>()[i] += g * g;
      params[k].data<float>()[i] -= static_cast<float>(lr * (first[k].data<float>()[i] += g));
    }
  }
}
UO_KERNEL(step_);

// It was written before the schema had `shift`, and gives a result that tells it from the
// reference.
void grown(uo::Tensor x, double scale, uo::Tensor out) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.data<float>()[i] = static_cast<float>(x.data<float>()[i] * scale + 1000);
  }
}
UO_KERNEL(grown);

void forgets_to_shrink(uo::Tensor, uo::Tensor) {}
UO_KERNEL(forgets_to_shrink);

void grows(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  uo::shrink(context, out, {x.numel() + 1});
}
UO_KERNEL(grows);

}  // namespace
