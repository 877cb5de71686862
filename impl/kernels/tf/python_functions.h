// The direct call as built-in functions of Python, since ctypes costs more than the kernel of
// a small input. Python's stable ABI is looked up at run time: the build then needs no Python
// headers, and the library still loads into a program that has no Python.
#pragma once

#include <dlfcn.h>

#include "tf/direct_call.h"

namespace normcheck {

class PythonFunctions {
 public:
  struct Object;

  // Takes dlopen's handles for Python and for TensorFlow's bindings.
  static bool Bind(void* python, void* bindings) {
    return Find(python, "Py_BuildValue", build_) && Find(python, "_Py_NoneStruct", none_) &&
           Find(python, "PyObject_IsTrue", is_true_) &&
           Find(python, "PyFloat_AsDouble", as_double_) &&
           Find(python, "PyCapsule_GetName", capsule_name_) &&
           Find(python, "PyCapsule_GetPointer", capsule_pointer_) &&
           Find(python, "PyEval_SaveThread", release_gil_) &&
           Find(python, "PyEval_RestoreThread", take_gil_) &&
           Find(python, "PyCFunction_NewEx", function_of_) &&
           // A mangled name holds the signature, so a changed function is missing, not miscalled.
           Find(bindings, "_Z18EagerTensor_HandlePK7_object", handle_of_) &&
           Find(bindings, "_Z21EagerTensorFromHandleP16TFE_TensorHandleb", tensor_of_);
  }

  // The tuple (forward, backward, read), once Bind has succeeded.
  static Object* Make() {
    static Definition forward{"forward", Call<false>}, backward{"backward", Call<true>};
    static Definition read{"read", Read};
    const auto function = [](Definition* of) { return function_of_(of, nullptr, nullptr); };
    return build_("NNN", function(&forward), function(&backward), function(&read));
  }

 private:
  using Handle = DirectCall::Handle;

  // PyMethodDef.
  struct Definition {
    const char* name;
    Object* (*function)(Object* self, Object* const* arguments, ssize_t count);
    int flags = 0x80;  // METH_FASTCALL.
    const char* doc = nullptr;
  };

  // forward(context, centre, x, gamma, beta, epsilon) gives y.
  // backward(context, centre, dy, x, gamma, epsilon) gives [dx, dgamma], and if `centre` dbeta too.
  // Both give None to decline. The caller has checked each type: a capsule, a bool, eager tensors
  // or None, and a float.
  template <bool kBackward>
  static Object* Call(Object*, Object* const* arguments, ssize_t) {
    auto* const context = ContextOf(arguments[0]);
    if (!context) return nullptr;  // With Python's own error.
    const bool centre = is_true_(arguments[1]);
    std::array<Handle*, 3> given{}, found{};
    for (size_t k = 0; k < given.size(); ++k) {
      if (arguments[2 + k] != none_) given[k] = handle_of_(arguments[2 + k]);
    }
    const double epsilon = as_double_(arguments[5]);
    const NormInputs& inputs =
        kBackward ? (centre ? kLayerNormGrad : kRmsNormGrad) : (centre ? kLayerNorm : kRmsNorm);

    void* const thread = release_gil_();
    if (DirectCall call; call.Accepts(context, inputs, given, epsilon)) {
      found = kBackward ? call.Backward() : call.Forward();
    }
    // Not in a destructor: when Python is exiting, it unwinds a daemon thread from here.
    take_gil_(thread);

    if (!found[0]) return build_("");
    const auto tensor = [&](int k) { return tensor_of_(found[k], false); };
    if (!kBackward) return tensor(0);
    return centre ? build_("[NNN]", tensor(0), tensor(1), tensor(2))
                  : build_("[NN]", tensor(0), tensor(1));
  }

  // read(context, handle) gives a variable's value, or None to decline. `handle` is eager.
  static Object* Read(Object*, Object* const* arguments, ssize_t) {
    auto* const context = ContextOf(arguments[0]);
    if (!context) return nullptr;
    Handle* const variable = handle_of_(arguments[1]);
    // A writer who holds the variable's lock may need the GIL to free the old value.
    void* const thread = release_gil_();
    Handle* const value = DirectCall().ValueOf(context, variable);
    take_gil_(thread);
    return value ? tensor_of_(value, false) : build_("");
  }

  static DirectCall::Context* ContextOf(Object* capsule) {
    return static_cast<DirectCall::Context*>(capsule_pointer_(capsule, capsule_name_(capsule)));
  }

  template <class Pointer>
  static bool Find(void* library, const char* name, Pointer& pointer) {
    void* const address = dlsym(library, name);
    if (address) pointer = reinterpret_cast<Pointer>(address);
    return address;
  }

  static inline Object* none_;
  static inline Object* (*build_)(const char* format, ...);
  static inline int (*is_true_)(Object*);
  static inline double (*as_double_)(Object*);
  static inline const char* (*capsule_name_)(Object*);
  static inline void* (*capsule_pointer_)(Object*, const char* name);
  static inline void* (*release_gil_)();
  static inline void (*take_gil_)(void* thread);
  static inline Object* (*function_of_)(Definition*, Object* self, Object* module);
  static inline Handle* (*handle_of_)(const Object*);
  static inline Object* (*tensor_of_)(Handle*, bool is_packed);  // It takes over the handle.
};

}  // namespace normcheck
