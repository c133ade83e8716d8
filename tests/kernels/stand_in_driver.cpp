// A libcuda.so.1 with two GPUs, which holds its caller to the rules in NVIDIA's driver manual and
// prints each launch. NVIDIA's real Python bindings are tested against it.
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101 };
enum { INVALID_IMAGE = 200, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500 };
constexpr int GPUS = 2, MULTIPROCESSOR_COUNT = 16;

// A handle is the number of its GPU's context. Streams 100·n and up belong to context n.
using Handle = long;
static int initialised_by;
static thread_local std::vector<Handle> contexts;
static Handle current() { return contexts.empty() ? 0 : contexts.back(); }
#define READY if (initialised_by != getpid()) return NOT_INITIALIZED
#define IN_CONTEXT READY; if (!current()) return INVALID_CONTEXT

static int init(unsigned flags) {
  if (initialised_by && initialised_by != getpid()) return NOT_INITIALIZED;
  initialised_by = getpid();
  return flags ? INVALID_VALUE : SUCCESS;
}
static int device(int* found, int gpu) {
  READY;
  *found = gpu;
  return gpu < GPUS ? SUCCESS : INVALID_DEVICE;
}
static int attribute(int* value, int which, int gpu) {
  READY;
  *value = 10 * (gpu + 1);
  return which == MULTIPROCESSOR_COUNT ? SUCCESS : INVALID_VALUE;
}
static int retain(Handle* context, int gpu) {
  READY;
  *context = gpu + 1;
  return SUCCESS;
}
static int get_current(Handle* context) {
  READY;
  *context = current();
  return SUCCESS;
}
static int push(Handle context) {
  READY;
  contexts.push_back(context);
  return SUCCESS;
}
static int pop(Handle* context) {
  IN_CONTEXT;
  *context = current();
  contexts.pop_back();
  return SUCCESS;
}
static int load(Handle* module, const char* image) {
  IN_CONTEXT;
  *module = current();
  return !strcmp(image, "huge") ? OUT_OF_MEMORY : strcmp(image, "code") ? INVALID_IMAGE : SUCCESS;
}
static int function(Handle* found, Handle module, const char* name) {
  IN_CONTEXT;
  *found = module;
  return strcmp(name, "sweep") ? NOT_FOUND : SUCCESS;
}
static int occupancy(int* blocks, Handle kernel, int threads, size_t) {
  IN_CONTEXT;
  *blocks = 256 / threads;
  return kernel == current() ? SUCCESS : INVALID_HANDLE;
}
static int launch(Handle kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned,
                  unsigned, unsigned memory, Handle stream, void** arguments, void** extra) {
  IN_CONTEXT;
  if (kernel != current() || (stream && stream / 100 != current())) return INVALID_HANDLE;
  if (threads > 1024 || !x || y != 1 || z != 1 || memory || extra) return INVALID_VALUE;
  const long* fields = static_cast<long*>(arguments[0]);
  dprintf(1, "GPU %ld: %u x %u on %ld with %ld %ld\n", kernel - 1, x, threads, stream, fields[0], fields[1]);
  return SUCCESS;
}

extern "C" int cuGetProcAddress_v2(const char* name, void** found, int, unsigned long, int*) {
  static const std::map<std::string, void*> functions = {
      {"cuInit", (void*)init},
      {"cuDeviceGet", (void*)device},
      {"cuDeviceGetAttribute", (void*)attribute},
      {"cuDevicePrimaryCtxRetain", (void*)retain},
      {"cuCtxGetCurrent", (void*)get_current},
      {"cuCtxPushCurrent", (void*)push},
      {"cuCtxPopCurrent", (void*)pop},
      {"cuModuleLoadData", (void*)load},
      {"cuModuleGetFunction", (void*)function},
      {"cuOccupancyMaxActiveBlocksPerMultiprocessor", (void*)occupancy},
      {"cuLaunchKernel", (void*)launch},
  };
  *found = functions.count(name) ? functions.at(name) : nullptr;
  return SUCCESS;
}
