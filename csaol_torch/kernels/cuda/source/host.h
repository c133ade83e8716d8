// Lets the host's compiler run a kernel that uses only shared memory and barriers.
//
// A block's threads take turns on one core, each until its next barrier. With REAL_THREADS they are
// real ones, which is far slower but lets the sanitizers see every access and every race.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
using std::min;

struct Index {
  unsigned x;
};
static thread_local Index threadIdx;
static Index blockIdx;

inline float reciprocal(float number) { return 1 / number; }

inline float from_half(unsigned short bits) {
  _Float16 half;
  std::memcpy(&half, &bits, sizeof half);
  return half;
}

inline unsigned short to_half(float number) {
  const _Float16 half = _Float16(number);
  unsigned short bits;
  std::memcpy(&bits, &half, sizeof bits);
  return bits;
}

#ifdef REAL_THREADS
#include <barrier>
#include <thread>

static std::barrier<>* block_barrier;
inline void __syncthreads() { block_barrier->arrive_and_wait(); }

inline void run_block(unsigned threads, const std::function<void()>& kernel) {
  std::barrier<> barrier(threads);
  block_barrier = &barrier;
  std::vector<std::jthread> block;
  for (unsigned n = 0; n < threads; n++) block.emplace_back([&, n] { threadIdx = {n}, kernel(); });
}
#else
#include <ucontext.h>

struct Fibre {
  ucontext_t context;
  bool finished;
  std::vector<char> stack = std::vector<char>(1 << 16);
};
static std::vector<Fibre> fibres;
static ucontext_t scheduler;
static const std::function<void()>* running;
inline void __syncthreads() { swapcontext(&fibres[threadIdx.x].context, &scheduler); }

inline void run_fibre() {
  (*running)();
  fibres[threadIdx.x].finished = true;
}

inline void run_block(unsigned threads, const std::function<void()>& kernel) {
  running = &kernel;
  if (fibres.size() < threads) fibres.resize(threads);
  for (unsigned n = 0; n < threads; n++) {
    Fibre& fibre = fibres[n];
    getcontext(&fibre.context);
    fibre.context.uc_stack.ss_sp = fibre.stack.data();
    fibre.context.uc_stack.ss_size = fibre.stack.size();
    fibre.context.uc_link = &scheduler;
    fibre.finished = false;
    makecontext(&fibre.context, run_fibre, 0);
  }
  while (!fibres[0].finished) {  // all threads pass the same barriers, and so end in the same round
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
      swapcontext(&scheduler, &fibres[threadIdx.x].context);
    }
  }
}
#endif
