// What every part of the separable stage shares: its sizes, its arguments, and the numbers' types.
//
// `compiler.py` writes these constants in front of the source:
//   INFLUENCE, ZERO_MEAN, PLANES, SHARED_MEAN, DEPTH_TAPS   as in `spec.Stage`
//   DOWN, DOWN_TAPS, ACROSS, ACROSS_TAPS                    the vertical and horizontal factors
//   DEPTH_STRIDE, DOWN_STRIDE, ACROSS_STRIDE                `Stage.strides`
//   STEP, BACKWARD                                          a network's whole step; the derivative
//   LANES                                                   the patches along a row that a block reads
//   PIXEL, MOST_BAND_ROWS, FOLD_ROWS, FOLD_COLUMNS          as in `separable.py`
//
// Threads talk only through `shared` and `__syncthreads`, so that `host.h` can run this very text.
#pragma once

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define INLINE __device__ __forceinline__

using Offset = long long;

enum Influence { L1, HUBER, LOG, GATE };
enum Mode { ZEROS, REFLECT, REPLICATE, CIRCULAR, SYMMETRIC };
enum PixelType { FLOAT32, FLOAT16, BFLOAT16 };

// A block has a thread for each plane of each of its lanes, and a lane has ACROSS_STRIDE columns.
// Its *inputs* are an image's channels, or neighbouring slices of a volume. A step mixes them into
// the *lines* that are filtered.
constexpr int THREADS = PLANES * LANES;
constexpr int SIDE_HALO = (ACROSS_TAPS - 1) / ACROSS_STRIDE;  // further lanes that a patch covers
constexpr int LINES = PLANES + SHARED_MEAN;
constexpr bool VOLUME = STEP && DEPTH_TAPS > 0;
constexpr bool MIXES = STEP && (VOLUME || PLANES > 1);
constexpr int INPUTS = VOLUME ? DEPTH_TAPS : LINES;
constexpr int CHANNELS = VOLUME ? 1 : LINES;
constexpr bool GATED = INFLUENCE == GATE;
constexpr int RESPONSES = DOWN * ACROSS;
constexpr float MEAN_WEIGHT = 1.f / (DOWN_TAPS * ACROSS_TAPS);

// The backward pass reads two sources, the image and the incoming gradient. It sends back the
// image's gradient, and also the forward result if the mixer's gradient needs it.
constexpr int SOURCES = 1 + BACKWARD;
constexpr int STREAMS = 1 + (BACKWARD && MIXES);

// The same fields as `separable.Arguments`, in the same order.
struct Arguments {
  const void* x;
  const void* gradient;
  const float* removed;
  const float* previous;
  const float* weights;
  float* padded;  // (items, INPUTS, padded height, padded width)
  void* result;
  float* by_previous;
  float* sums;  // a row of the weights' gradients for each block
  Offset weights_apart;
  int slices, height, width, dilation, mode, band_rows, bands, strips;
  int layers;  // the slices of an image at which patches may start
  int run, first_slice, first_row, first_column;  // of the lattices
};

// NVRTC has no headers, so the two half types are converted here.
union Bits {
  float number;
  unsigned bits;
};

#ifdef __CUDA_ARCH__
INLINE float from_half(unsigned short half) {
  float number;
  asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(half));
  return number;
}

INLINE unsigned short to_half(float number) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(number));
  return half;
}

// One instruction, and within a unit of the last place.
INLINE float reciprocal(float number) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(number));
  return number;
}
#endif

INLINE float from_bfloat(unsigned short half) {
  Bits wide;
  wide.bits = unsigned(half) << 16;
  return wide.number;
}

// To the nearest, and to the even one on a tie.
INLINE unsigned short to_bfloat(float number) {
  constexpr unsigned short NOT_A_NUMBER = 0x7fc0;
  Bits wide;
  wide.number = number;
  return number != number ? NOT_A_NUMBER : (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;
}

INLINE float load(const void* pixels, Offset place) {
  if constexpr (PIXEL == FLOAT32) {
    return static_cast<const float*>(pixels)[place];
  } else {
    const unsigned short half = static_cast<const unsigned short*>(pixels)[place];
    return PIXEL == FLOAT16 ? from_half(half) : from_bfloat(half);
  }
}

INLINE void store(void* pixels, Offset place, float number) {
  if constexpr (PIXEL == FLOAT32) {
    static_cast<float*>(pixels)[place] = number;
  } else {
    static_cast<unsigned short*>(pixels)[place] =
        PIXEL == FLOAT16 ? to_half(number) : to_bfloat(number);
  }
}
