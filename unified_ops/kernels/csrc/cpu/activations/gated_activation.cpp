// gated_activation and its gradients.
#include "../common/element_runs.h"
#include "gated.h"
#include "gelu.h"

namespace {

using uo::Row;

template <class V>
struct Activated {
  V value, slope;
};

// Each activation has `times<T>(gate, up)` for data of T, and `with_slope(gate)` for the backward.

struct Silu {
  template <class T, class V>
  static UO_INLINE V times(V gate, V up) {
    return gated<T>(gate, up);
  }
  template <class V>
  static UO_INLINE Activated<V> with_slope(V x) {
    const uo::detail::Gate<V> gate(x);
    return {x * gate.open, gate.slope_of_product(x)};
  }
};

struct Gelu {
  template <class T, class V>
  static UO_INLINE V times(V gate, V up) {
    return exact_gelu(gate) * up;
  }
  template <class V>
  static UO_INLINE Activated<V> with_slope(V x) {
    return {exact_gelu(x), exact_slope(x)};
  }
};

struct GeluTanh {
  template <class T, class V>
  static UO_INLINE V times(V gate, V up) {
    return gate / logistic_divisor<kPrecisionFor<T>>(tanh_form_logit(gate)) * up;
  }
  template <class V>
  static UO_INLINE Activated<V> with_slope(V x) {
    const auto cdf = uo::logistic(tanh_form_logit(x));
    return {x * cdf.value, tanh_form_slope(x, cdf)};
  }
};

template <class Body>
void with_activation(std::string_view name, const Body& body) {
  name == "silu" ? body(Silu{}) : name == "gelu" ? body(Gelu{}) : body(GeluTanh{});
}

template <class Activation, class T>
struct Forward {
  template <class V>
  UO_INLINE V operator()(V gate, V up) const {
    return Activation::template times<T>(gate, up);
  }
};

template <class Activation, class T>
struct Backward {
  void operator()(Row<T> grad_gate, Row<T> grad_up, Row<const T> grad_out, Row<const T> gate,
                  Row<const T> up) const {
    const auto element = [](auto grad, auto gate, auto up, auto& grad_gate, auto& grad_up) {
      const auto activated = Activation::with_slope(gate);
      grad_gate = grad * up * activated.slope;
      grad_up = grad * activated.value;
    };
    uo::map(element, grad_out, gate, up, grad_gate, grad_up);
  }
};

template <class Activation>
void forward(uo::Context& context, uo::Tensor gate, uo::Tensor up, uo::Tensor out) {
  uo::dispatch(uo::kFloats, gate.dtype(), [&](auto zero) {
    using T = decltype(zero);
    uo::for_each_element(context, uo::Types<T>{}, Forward<Activation, T>{}, gate, up, out);
  });
}

template <class Activation, class... Tensors>
void backward(uo::Context& context, UoDType dtype, const Tensors&... tensors) {
  uo::dispatch(uo::kFloats, dtype, [&](auto zero) {
    for_each_run(context, Backward<Activation, decltype(zero)>{}, tensors...);
  });
}

void gated_activation(uo::Context& context, uo::Tensor gate, uo::Tensor up,
                      std::string_view activation, uo::Tensor out) {
  with_activation(activation, [&](auto kind) { forward<decltype(kind)>(context, gate, up, out); });
}
UO_KERNEL(gated_activation, uo::kFloats, uo::kStrided);

void gated_activation_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor gate,
                               uo::Tensor up, std::string_view activation, uo::Tensor grad_gate,
                               uo::Tensor grad_up) {
  with_activation(activation, [&](auto kind) {
    backward<decltype(kind)>(context, gate.dtype(), grad_gate, grad_up, grad_out, gate, up);
  });
}
UO_KERNEL(gated_activation_backward, uo::kFloats, uo::kStrided);

}  // namespace
