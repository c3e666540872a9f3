// The kernels of ops.py.
#include <unified_ops/kernel.h>

#include <algorithm>
#include <chrono>
#include <thread>

void power3(uo::Tensor x, uo::Tensor out) {
  std::transform(x.data<float>(), x.data<float>() + x.numel(), out.data<float>(),
                 [](float value) { return value * value * value; });
}
UO_KERNEL(power3);

void everything(uo::List<uo::Tensor> xs, std::optional<uo::Tensor> bias, uo::List<double> gains,
                uo::List<int64_t> offsets, uo::Scalar shift, std::string_view mode, bool total,
                uo::List<uo::Tensor> ys, std::optional<uo::Tensor> sum) {
  if (total) sum->data<float>()[0] = 0;
  for (int64_t k = 0; k < xs.size(); ++k) {
    for (int64_t i = 0; i < xs[k].numel(); ++i) {
      float y = xs[k].data<float>()[i] * gains[k] + offsets[k] + shift.to<float>();
      y = (mode == "negate" ? -y : y) + (bias ? bias->data<float>()[0] : 0);
      ys[k].data<float>()[i] = y;
      if (total) sum->data<float>()[0] += y;
    }
  }
}
UO_KERNEL(everything);

void throwing(uo::Tensor x, uo::Tensor out) {
  if (x.data<float>()[0] < 0) throw std::invalid_argument("'x' starts with a negative number");
  std::copy_n(x.data<float>(), x.numel(), out.data<float>());
}
UO_KERNEL(throwing);

void threads(uo::Context& context, uo::Tensor, uo::Tensor out) {
  out.data<float>()[0] = context.num_threads();
}
UO_KERNEL(threads);

// Raises the first of two flags, and says whether anyone then raised the second.
void handshake(uo::Tensor, int64_t address, uo::Tensor out) {
  volatile char* flags = reinterpret_cast<char*>(address);
  flags[0] = 1;
  for (int i = 0; i < 20000 && !flags[1]; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  out.data<float>()[0] = flags[1];
}
UO_KERNEL(handshake);
