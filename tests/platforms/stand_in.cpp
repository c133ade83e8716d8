// A device whose memory is the host's and whose operations are the CPU's, with a GPU's refusals:
// mixed devices, the CPU's generators and, on request, float64.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <set>

namespace {

using at::Tensor;
using std::optional;
constexpr auto KIND = c10::DeviceType::PrivateUse1;
const c10::Device DEVICE(KIND, 0);
const c10::DispatchKeySet KEYS(c10::DispatchKey::PrivateUse1);
bool takes_double = true;
std::set<std::string> refused;  // operations, as "name.overload"

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = c10::alloc_cpu(bytes);
    return {memory, memory, c10::free_cpu, DEVICE};
  }
  c10::DeleterFnPtr raw_deleter() const override { return c10::free_cpu; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;

struct Guard : c10::impl::NoOpDeviceGuardImpl<KIND> {
  static c10::Stream stream() { return c10::Stream(c10::Stream::DEFAULT, DEVICE); }
  c10::Device exchangeDevice(c10::Device) const override { return DEVICE; }
  c10::Device getDevice() const override { return DEVICE; }
  c10::Stream getStream(c10::Device) const noexcept override { return stream(); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream(); }
  c10::Stream exchangeStream(c10::Stream) const noexcept override { return stream(); }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeDevice(c10::DeviceIndex) const override {}
};

struct Generator : at::CPUGeneratorImpl {
  Generator() {
    device_ = DEVICE;
    key_set_ = KEYS;
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void*) const override { return false; }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return at::make_generator<Generator>();
  }
};

at::ScalarType allowed(optional<at::ScalarType> given) {
  const auto type = c10::dtype_or_default(given);
  TORCH_CHECK_TYPE(takes_double || (type != at::kDouble && type != at::kComplexDouble),
                   "the stand-in has no float64");
  return type;
}

Tensor empty(c10::IntArrayRef sizes, optional<at::ScalarType> type, optional<at::Layout>,
             optional<at::Device>, optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, KEYS, allowed(type), format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     optional<at::ScalarType> type, optional<at::Layout>, optional<at::Device>,
                     optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, KEYS, allowed(type));
}

// The same memory, as a tensor on the CPU.
Tensor on_host(const Tensor& t) {
  if (t.is_cpu()) return t;
  const auto options = at::TensorOptions().dtype(t.dtype()).device(at::kCPU);
  Tensor view = t.numel() ? at::from_blob(t.data_ptr(), t.sizes(), t.strides(), [t](void*) {}, options)
                          : at::empty(t.sizes(), options);
  view._set_conj(t.is_conj());
  view._set_neg(t.is_neg());
  return view;
}

const Tensor& resize(const Tensor& t, c10::IntArrayRef sizes, optional<at::MemoryFormat> format) {
  if (t.sizes() != sizes) t.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  else if (!format) return t;
  const size_t needed = (t.numel() + t.storage_offset()) * t.itemsize();
  if (const size_t held = t.storage().nbytes(); needed > held) {
    auto memory = allocator.allocate(needed);
    if (held) memcpy(memory.get(), t.storage().data(), held);
    t.storage().set_data_ptr_noswap(std::move(memory));
    t.storage().set_nbytes(needed);
  }
  if (format) t.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return t;
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool) {
  on_host(to).copy_(on_host(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  if (to.sizes() != from.sizes()) to.resize_(from.sizes());
  return copy_from(from, to, false);
}

at::Scalar item(const Tensor& t) { return on_host(t).item(); }

Tensor& set_storage(Tensor& t, at::Storage storage, int64_t offset, c10::IntArrayRef sizes,
                    c10::IntArrayRef strides) {
  auto* inner = t.unsafeGetTensorImpl();
  inner->set_storage_keep_dtype(storage);
  inner->set_storage_offset(offset);
  if (strides.size() == sizes.size()) inner->set_sizes_and_strides(sizes, strides);
  else inner->set_sizes_contiguous(sizes);
  return t;
}

// As on a GPU, only indices and single numbers that are not written may lie on the CPU.
void require_here(const c10::IValue& value, const c10::Argument& argument, const std::string& name) {
  if (value.isList()) {
    for (const auto& entry : value.toListRef()) require_here(entry, argument, name);
  } else if (value.isTensor() && value.toTensor().defined() && value.toTensor().is_cpu()) {
    const bool indexes = name.starts_with("index.") || name == "_index_put_impl_";
    const bool written = argument.alias_info() && argument.alias_info()->isWrite();
    TORCH_CHECK((indexes && argument.name() == "indices") || (!value.toTensor().dim() && !written),
                "`", argument.name(), "` of ", name, " is on the CPU");
  }
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  const std::string overload = schema.overload_name();
  const std::string name = schema.name().substr(schema.name().find("::") + 2) +
                           (overload.empty() ? "" : "." + overload);
  TORCH_CHECK(!refused.contains(name), "the stand-in refuses ", name);
  auto value = stack->end() - schema.arguments().size();
  for (const auto& argument : schema.arguments()) {
    require_here(*value, argument, name);
    if (value->isGenerator()) {
      auto generator = value->toGenerator();
      TORCH_CHECK(!generator.device().is_cpu(), "the generator of ", name, " is the CPU's");
      *value = at::detail::createCPUGenerator(generator.get<at::CPUGeneratorImpl>()->random64());
    }
    ++value;
  }
  at::native::cpu_fallback(op, stack);
}

const bool hooked = (at::RegisterPrivateUse1HooksInterface(new Hooks), true);

}  // namespace

REGISTER_ALLOCATOR(KIND, &allocator);
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("_local_scalar_dense", item);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("unfold", at::native::unfold);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("view_as_real", at::native::view_as_real);
  library.impl("view_as_complex", at::native::view_as_complex);
}

TORCH_LIBRARY(stand_in, library) {
  library.def("set_rules(bool takes_double, str[] refused) -> ()",
              [](bool doubles, std::vector<std::string> names) {
                takes_double = doubles;
                refused = {names.begin(), names.end()};
              });
}
